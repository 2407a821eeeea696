//! Whether the enclave's side would run on Linux 4.14, which AWS's stock kernel is.
//!
//! Level 3's hello-world, and then its supervisor, boot under strace, from init's first instruction.
//! strace answers every call that 4.14 lacks with `ENOSYS`, as that kernel would, and the enclave
//! must serve all the same.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};

use super::initramfs::Initramfs;
use super::pair::Side;
use super::strace::Call;
use super::{Lab, nitro, supervised};

/// Calls are numbered in the order of their arrival. This is `statx`, and the next came in 4.18.
const LAST_IN_4_14: u32 = 332;
const NUMBERS: &str = "/usr/include/x86_64-linux-gnu/asm/unistd_64.h";

/// Later options of older calls. strace cannot refuse these, so any use of one fails the check.
/// `GRND_INSECURE` is later too, but the standard library tries again without it on `EINVAL`.
const LATER_OPTIONS: [&str; 16] = [
    "CLONE_CLEAR_SIGHAND",
    "CLONE_PIDFD",
    "F_SEAL_FUTURE_WRITE",
    "FUTEX_LOCK_PI2",
    "IPPROTO_MPTCP",
    "MADV_COLD",
    "MADV_COLLAPSE",
    "MADV_PAGEOUT",
    "MADV_POPULATE_READ",
    "MADV_POPULATE_WRITE",
    "MAP_FIXED_NOREPLACE",
    "MS_NOSYMFOLLOW",
    "P_PIDFD",
    "SO_BUSY_POLL_BUDGET",
    "TCP_INQ",
    "TCP_ZEROCOPY_RECEIVE",
];

/// Without these the trace did not cover the boot, the preparation, the serving and the
/// supervisor.
const REQUIRED: [&str; 8] = [
    "finit_module",
    "RNDADDENTROPY",
    "RNDRESEEDCRNG",
    "SIOCSIFFLAGS",
    "clock_settime",
    "accept4",
    "TUNSETIFF",
    "splice",
];

pub(super) fn run(lab: &Lab) -> Result<()> {
    let header = std::fs::read_to_string(NUMBERS).context("run: apt-get install linux-libc-dev")?;
    let (old, later) = split_by_age(&header);

    let files = Initramfs::new()?;
    files.add_built(lab, &["hello-world", "vestibule-init"])?;
    files.add_installed(&["strace"])?;
    // `?` lets strace skip a name that it does not know. A call by that name then fails the check.
    let refused = later.iter().map(|name| format!("?{name}")).collect::<Vec<_>>().join(",");
    let script = include_str!("traced_init.sh").replace("$LATER", &refused);
    files.add_file("/traced-init", script.as_bytes())?;
    let init = files.root().join("traced-init");
    let mut trace = Vec::new();
    for boot in [nitro::serve_and_check, supervised::run] {
        trace.extend(boot(lab, &init, &files)?.lines(Side::Enclave).map(str::to_owned));
    }

    let calls: Vec<_> = trace.iter().filter_map(|line| Call::parse(line)).collect();
    for word in REQUIRED {
        ensure!(calls.iter().any(|call| call.mentions(word)), "the trace has no {word}");
    }
    let mut names = BTreeMap::<bool, BTreeSet<&str>>::new();
    for call in &calls {
        check(call, &old)?;
        names.entry(old.contains(call.name)).or_default().insert(call.name);
    }
    for (is_old, names) in names.into_iter().rev() {
        let verdict = if is_old { "in Linux 4.14" } else { "later; refused, and done without" };
        println!("{} calls {verdict}: {}", names.len(), Vec::from_iter(names).join(" "));
    }
    let flags = BTreeSet::from_iter(calls.iter().flat_map(Call::words).filter(|word| {
        word.contains('_')
            && !word.starts_with("SIGRT_")
            && !word.contains(|letter: char| letter.is_ascii_lowercase())
    }));
    println!("with these flags: {}", Vec::from_iter(flags).join(" "));
    Ok(())
}

/// The calls that 4.14 has, and the later ones.
fn split_by_age(header: &str) -> (BTreeSet<&str>, BTreeSet<&str>) {
    let mut old = BTreeSet::new();
    let mut later = BTreeSet::new();
    for (name, number) in
        header.lines().filter_map(|line| line.strip_prefix("#define __NR_")?.split_once(' '))
    {
        match number.parse() {
            Ok(0..=LAST_IN_4_14) => old.insert(name),
            _ => later.insert(name),
        };
    }
    (old, later)
}

fn check(call: &Call<'_>, old: &BTreeSet<&str>) -> Result<()> {
    let is_refused = call.line.ends_with("(INJECTED)");
    ensure!(is_refused || old.contains(call.name), "4.14 lacks this call: {}", call.line);
    let later = LATER_OPTIONS.iter().find(|option| !is_refused && call.mentions(option));
    later.map_or(Ok(()), |option| anyhow::bail!("4.14 lacks {option}: {}", call.line))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_call_or_option_fails_unless_it_was_refused() {
        let (old, _) = split_by_age("#define __NR_madvise 28\n#define __NR_clone3 435\n");
        let passes = |line| check(&Call::parse(line).unwrap(), &old).is_ok();
        assert!(passes("1     madvise(0x7f00, 4096, MADV_DONTNEED) = 0"));
        assert!(passes("1     clone3({flags=CLONE_PIDFD}, 88) = -1 ENOSYS (INJECTED)"));
        assert!(!passes("1     clone3({flags=0}, 88) = 90"));
        assert!(!passes("1     syscall_0x1c4(0) = 0"));
        assert!(!passes("1     madvise(0x7f00, 4096, MADV_COLD) = 0"));
    }
}
