//! A parent's hand on its enclave's links. It keeps every byte that passes, and may change some.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::thread;

use anyhow::Result;

/// How a key sync's hello begins. A byte of flags follows.
pub(super) const HELLO: &[u8] = b"VESTSYNC\x01";

/// All that passed in each direction of each link.
#[derive(Clone, Default)]
pub(super) struct Recording(Arc<Mutex<Vec<Vec<u8>>>>);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Meddling {
    None,
    /// Flips a bit in the flags of each hello that the enclave sends.
    AlterHellos,
}

impl Recording {
    pub(super) fn with<T>(&self, use_it: impl FnOnce(&mut Vec<Vec<u8>>) -> T) -> T {
        use_it(&mut self.0.lock().expect("a tap has panicked"))
    }
}

/// Takes the proxy's links at `near`, and passes them to the enclave at `far`.
pub(super) fn start(
    near: &Path,
    far: PathBuf,
    recording: &Recording,
    meddling: Meddling,
) -> Result<()> {
    let (listener, recording) = (UnixListener::bind(near)?, recording.clone());
    thread::spawn(move || {
        for proxy in listener.incoming().flatten() {
            let Ok(enclave) = UnixStream::connect(&far) else { continue };
            let (proxy, enclave) = (Arc::new(proxy), Arc::new(enclave));
            for (from, to, meddling) in
                [(&proxy, &enclave, Meddling::None), (&enclave, &proxy, meddling)]
            {
                let (from, to, recording) = (from.clone(), to.clone(), recording.clone());
                thread::spawn(move || carry(&from, &to, &recording, meddling));
            }
        }
    });
    Ok(())
}

fn carry(mut from: &UnixStream, mut to: &UnixStream, recording: &Recording, meddling: Meddling) {
    const URGENT: u8 = 2;
    let track = recording.with(|tracks| {
        tracks.push(Vec::new());
        tracks.len() - 1
    });
    let mut buffer = vec![0; 64 * 1024];
    while let Ok(count @ 1..) = from.read(&mut buffer) {
        let bytes = &mut buffer[..count];
        recording.with(|tracks| tracks[track].extend_from_slice(bytes));
        for flags in (HELLO.len()..count).take_while(|_| meddling == Meddling::AlterHellos) {
            if bytes[..flags].ends_with(HELLO) {
                bytes[flags] ^= URGENT;
            }
        }
        if to.write_all(bytes).is_err() {
            break;
        }
    }
    let _ = to.shutdown(Shutdown::Write);
}
