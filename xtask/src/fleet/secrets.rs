//! Looks for the fleet's secrets in all that the parents carried.
//!
//! A simulated enclave is an ordinary process, so its true keys can be read out of its memory.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use anyhow::{Result, ensure};
use memchr::memmem;

use super::tap::{HELLO, Recording};

/// In PKCS #8, a P-256 key's 32 secret bytes come after these.
const BEFORE_KEY: &[u8] = b"\x03\x01\x07\x04\x6d\x30\x6b\x02\x01\x01\x04\x20";

pub(super) fn check(recording: &Recording, enclave: u32, state: Vec<u8>) -> Result<()> {
    let memory = writable_memory(enclave)?;
    let found = memmem::find_iter(&memory, BEFORE_KEY).map(|at| &memory[at + BEFORE_KEY.len()..]);
    let keys: BTreeSet<_> = found.filter_map(|rest| Some(rest.get(..32)?.to_vec())).collect();
    ensure!(keys.len() >= 2, "the enclave's TLS key and its account's key were not both found");
    let in_hex = keys.iter().map(|key| hex::encode(key).into_bytes());
    let secrets: Vec<_> = in_hex.chain(keys.clone()).chain([state]).collect();

    recording.with(|tracks| {
        let count = |wanted: &[u8]| -> usize {
            tracks.iter().map(|track| memmem::find_iter(track, wanted).count()).sum()
        };
        ensure!(count(HELLO) > 0, "the recording holds no key sync");
        ensure!(secrets.iter().all(|secret| count(secret) == 0), "a parent has seen a secret");
        println!(
            "The parents carried {} MB, with {} hellos of key sync, and no TLS key, account key or state",
            tracks.iter().map(Vec::len).sum::<usize>() / 1_000_000,
            count(HELLO),
        );
        Ok(())
    })
}

fn writable_memory(process: u32) -> Result<Vec<u8>> {
    let file = File::open(format!("/proc/{process}/mem"))?;
    let mut memory = Vec::new();
    let maps = fs::read_to_string(format!("/proc/{process}/maps"))?;
    for (start, end) in maps.lines().filter_map(|line| line.split_once(" rw")?.0.split_once('-')) {
        let start = usize::from_str_radix(start, 16)?;
        let end = usize::from_str_radix(end, 16)?;
        let mut region = vec![0; end - start];
        // A region may be unmapped while we read.
        if file.read_exact_at(&mut region, start as u64).is_ok() {
            memory.extend(region);
        }
    }
    Ok(memory)
}
