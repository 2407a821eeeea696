//! A relay between a proxy and its enclave, which records every byte and may change some.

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
pub(super) enum Tampering {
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
    tampering: Tampering,
) -> Result<()> {
    let listener = UnixListener::bind(near)?;
    let recording = recording.clone();
    thread::spawn(move || {
        for proxy in listener.incoming().flatten() {
            let Ok(enclave) = UnixStream::connect(&far) else { continue };
            let proxy = Arc::new(proxy);
            let enclave = Arc::new(enclave);
            for (from, to, tampering) in
                [(&proxy, &enclave, Tampering::None), (&enclave, &proxy, tampering)]
            {
                let from = from.clone();
                let to = to.clone();
                let recording = recording.clone();
                thread::spawn(move || relay(&from, &to, &recording, tampering));
            }
        }
    });
    Ok(())
}

fn relay(mut from: &UnixStream, mut to: &UnixStream, recording: &Recording, tampering: Tampering) {
    const URGENT: u8 = 2;
    let track = recording.with(|tracks| {
        tracks.push(Vec::new());
        tracks.len() - 1
    });
    let mut buffer = vec![0; 64 * 1024];
    while let Ok(count @ 1..) = from.read(&mut buffer) {
        let bytes = &mut buffer[..count];
        recording.with(|tracks| tracks[track].extend_from_slice(bytes));
        for flags in (HELLO.len()..count).take_while(|_| tampering == Tampering::AlterHellos) {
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
