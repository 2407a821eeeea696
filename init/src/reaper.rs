//! Waiting for a child, as an init or a subreaper must.

use std::io;
use std::process::Child;

use rustix::io::retry_on_intr;
use rustix::process::{self, Pid, WaitOptions};
use vestibule_transport::protocol::control::Exit;

/// Waits for `child` to end, and meanwhile reaps every other child, such as adopted orphans.
pub(crate) fn reap_until(child: &Child) -> io::Result<Exit> {
    let byte = |number| u8::try_from(number).unwrap_or(u8::MAX);
    loop {
        let ended = retry_on_intr(|| process::wait(WaitOptions::empty()))?;
        if let Some((_, status)) = ended.filter(|&(id, _)| id == Pid::from_child(child)) {
            return Ok(match status.terminating_signal() {
                Some(signal) => Exit::Signal(byte(signal)),
                None => Exit::Status(byte(status.exit_status().unwrap_or(-1))),
            });
        }
    }
}
