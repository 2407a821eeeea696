//! How much memory is left, as the kernel sees it.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use crate::platform::sys::page_size;

const MIB: u64 = 1 << 20;

/// The reserve is a quarter of the memory, up to this.
const LARGEST_RESERVE: u64 = 128 * MIB;

/// The files stay open, so that reading them works at the descriptor limit too.
#[derive(Debug)]
pub(super) struct MemInfo {
    machine: File,
    process: File,
    limit: u64,
}

/// In bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Reading {
    pub(super) total: u64,
    pub(super) used: u64,
    pub(super) available: u64,
}

impl MemInfo {
    /// `limit` is the memory of the process, where that is less than the machine's.
    pub(super) fn open(limit: Option<u64>) -> io::Result<Self> {
        Ok(Self {
            machine: File::open("/proc/meminfo")?,
            process: File::open("/proc/self/statm")?,
            limit: limit.unwrap_or(u64::MAX),
        })
    }

    pub(super) fn read(&self) -> Option<Reading> {
        // What we need is at the start of each file.
        fn start<'a>(file: &File, buffer: &'a mut [u8]) -> Option<&'a str> {
            let count = file.read_at(buffer, 0).ok()?;
            str::from_utf8(&buffer[..count]).ok()
        }
        Reading::parse(
            start(&self.machine, &mut [0; 256])?,
            start(&self.process, &mut [0; 256])?,
            page_size(),
            self.limit,
        )
    }
}

impl Reading {
    fn parse(meminfo: &str, statm: &str, page_size: u64, limit: u64) -> Option<Self> {
        let bytes = |key| {
            let value = meminfo.lines().find_map(|line| line.strip_prefix(key))?;
            Some(value.strip_suffix("kB")?.trim().parse::<u64>().ok()? * 1024)
        };
        let used = statm.split(' ').nth(1)?.parse::<u64>().ok()? * page_size;
        Some(Self {
            total: bytes("MemTotal:")?.min(limit),
            used,
            available: bytes("MemAvailable:")?.min(limit.saturating_sub(used)),
        })
    }

    /// What is kept free for the app and the kernel.
    pub(super) fn reserve(&self) -> u64 {
        LARGEST_RESERVE.min(self.total / 4)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_left_is_the_lesser_of_the_machines_and_the_limits() {
        let meminfo = "MemTotal:  1000 kB\nMemFree: 1 kB\nMemAvailable:   600 kB\n";
        let parse = |limit| Reading::parse(meminfo, "900 25 7 1 0 80 0\n", 4096, limit);
        let reading = |total: u64, available: u64| {
            Some(Reading { total: total << 10, used: 100 << 10, available: available << 10 })
        };
        assert_eq!(parse(u64::MAX), reading(1000, 600));
        assert_eq!(parse(300 << 10), reading(300, 200));
    }
}
