//! What the allocator has set aside for enclaves, and whether an image fits in it.

use std::fs;
use std::path::Path;

const CPU_POOL: &str = "module/nitro_enclaves/parameters/ne_cpus";
const HUGE_PAGES: &str = "kernel/mm/hugepages";
const HAS_SIBLINGS: &str = "devices/system/cpu/smt/active";

const EDIT: &str = "in /etc/nitro_enclaves/allocator.yaml, and then run `sudo systemctl restart \
                    nitro-enclaves-allocator` while no enclave runs";

/// Memory and CPUs, of the allocator's or of an enclave's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Resources {
    pub(super) memory_mib: u64,
    pub(super) cpus: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Allocator {
    free: Resources,
    /// An enclave gets whole cores.
    threads_per_core: usize,
}

impl Allocator {
    /// `busy_cpus` are those of the enclaves that are running.
    pub(super) fn read(sysfs: &Path, busy_cpus: usize) -> Result<Self, String> {
        let pool = fs::read_to_string(sysfs.join(CPU_POOL)).map_err(|error| {
            format!(
                "this machine has no Nitro Enclaves driver (/sys/{CPU_POOL}: {error}): start the \
                 instance with `--enclave-options Enabled=true`, or give --simulate DIR"
            )
        })?;
        let sizes = fs::read_dir(sysfs.join(HUGE_PAGES)).into_iter().flatten().flatten();
        let memory_mib = sizes.filter_map(|size| free_kib(&size.path())).sum::<u64>() / 1024;
        let has_siblings = fs::read(sysfs.join(HAS_SIBLINGS)).is_ok_and(|it| it.starts_with(b"1"));
        Ok(Self {
            free: Resources { memory_mib, cpus: count_cpus(&pool).saturating_sub(busy_cpus) },
            threads_per_core: if has_siblings { 2 } else { 1 },
        })
    }

    /// What to launch an image with that needs `least_mib`. The default is all that is free.
    pub(super) fn choose(
        self,
        least_mib: u64,
        memory_mib: Option<u64>,
        cpus: Option<usize>,
    ) -> Result<Resources, String> {
        let Self { free, threads_per_core } = self;
        let memory_mib = memory_mib.unwrap_or(free.memory_mib.max(least_mib));
        let cpus = cpus.unwrap_or(free.cpus.max(threads_per_core));
        let mut problems = Vec::new();
        if memory_mib < least_mib {
            problems.push(format!("this image needs --memory {least_mib} or more"));
        } else if memory_mib > free.memory_mib {
            problems.push(format!(
                "the enclave needs {memory_mib} MiB, and the allocator has {} free: raise \
                 `memory_mib` by {} {EDIT}",
                free.memory_mib,
                memory_mib - free.memory_mib
            ));
        }
        if cpus == 0 || !cpus.is_multiple_of(threads_per_core) {
            problems.push(format!("--cpu-count must be a multiple of {threads_per_core}, above 0"));
        } else if cpus > free.cpus {
            problems.push(format!(
                "the enclave needs {cpus} CPUs, and the allocator has {} free: raise `cpu_count` by \
                 {} {EDIT}",
                free.cpus,
                cpus - free.cpus
            ));
        }
        problems.is_empty().then_some(Resources { memory_mib, cpus }).ok_or(problems.join("; "))
    }
}

/// `size` is a folder such as `hugepages-2048kB`.
fn free_kib(size: &Path) -> Option<u64> {
    let kib = size.file_name()?.to_str()?.strip_prefix("hugepages-")?.strip_suffix("kB")?;
    let pages = fs::read_to_string(size.join("free_hugepages")).ok()?;
    kib.parse::<u64>().ok()?.checked_mul(pages.trim().parse().ok()?)
}

/// `list` is the kernel's, such as `1,3` or `2-5`.
fn count_cpus(list: &str) -> usize {
    let count = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(last.parse::<usize>().ok()?.checked_sub(first.parse().ok()?)? + 1)
    };
    list.trim().split(',').filter_map(count).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_of_cpus_is_counted() {
        assert_eq!(["1,3\n", "2-5,8", "\n"].map(count_cpus), [2, 5, 0]);
    }

    #[test]
    fn each_shortage_names_what_to_change() {
        let free = Resources { memory_mib: 512, cpus: 2 };
        let allocator = Allocator { free, threads_per_core: 2 };
        assert_eq!(allocator.choose(100, None, None), Ok(free));
        for (least, memory, cpus, evidence) in [
            (600, None, None, "raise `memory_mib` by 88"),
            (100, Some(98), None, "--memory 100 or more"),
            (100, None, Some(4), "raise `cpu_count` by 2"),
            (100, None, Some(1), "a multiple of 2"),
            (100, None, Some(0), "above 0"),
        ] {
            let error = allocator.choose(least, memory, cpus).unwrap_err();
            assert!(error.contains(evidence), "{error}");
        }
    }
}
