//! The memory of the program and of all that it has started, for the runtime's gauge.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::fs;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use enclave_runtime::supervisor::page_size;

const PERIOD: Duration = Duration::from_secs(1);

/// What `/proc/PID/stat` says of one process.
#[derive(Debug)]
struct Stat {
    id: u32,
    parent: u32,
    resident_pages: u64,
}

pub(super) async fn follow(gauge: &AtomicU64) -> Infallible {
    loop {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let stats = entries.filter_map(|entry| {
            let id = entry.file_name().to_str()?.parse().ok()?;
            Stat::parse(id, &String::from_utf8_lossy(&fs::read(entry.path().join("stat")).ok()?))
        });
        // We are a subreaper, so a process that its parent has left is still our descendant.
        let pages = pages_below(std::process::id(), stats);
        gauge.store(pages * page_size(), Relaxed);
        tokio::time::sleep(PERIOD).await;
    }
}

fn pages_below(ancestor: u32, stats: impl Iterator<Item = Stat>) -> u64 {
    let mut children = BTreeMap::<u32, Vec<Stat>>::new();
    stats.for_each(|stat| children.entry(stat.parent).or_default().push(stat));
    let mut parents = vec![ancestor];
    let mut pages = 0;
    while let Some(parent) = parents.pop() {
        for child in children.remove(&parent).unwrap_or_default() {
            pages += child.resident_pages;
            parents.push(child.id);
        }
    }
    pages
}

impl Stat {
    fn parse(id: u32, stat: &str) -> Option<Self> {
        // The command's name comes in brackets, and may hold any character.
        let mut fields = stat.rsplit_once(") ")?.1.split(' ');
        let parent = fields.nth(1)?.parse().ok()?;
        Some(Self { id, parent, resident_pages: fields.nth(19)?.parse().ok()? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn descendants_count_whatever_their_names_and_other_processes_do_not() {
        let stat = |(id, parent, pages): (u32, u32, u64)| {
            let line = format!("{id} (a) 1 b) S {parent} {}{pages} 9", "0 ".repeat(19));
            Stat::parse(id, &line).unwrap()
        };
        let stats = [(9, 8, 1), (7, 1, 10), (8, 7, 100), (6, 1, 1000)].map(stat);
        assert_eq!(pages_below(7, stats.into_iter()), 101);
    }
}
