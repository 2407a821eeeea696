//! Process 1: the steps from a bare kernel to the image's program, and back to nothing.
//!
//! It reads the layout that AWS's init does, so either can boot an image: the program's files in
//! `/rootfs`, its arguments in `/cmd` and its variables in `/env`.

mod guest;
mod heartbeat;
mod mounts;
mod program;

use std::fs::{self, File};
use std::io::{self, Write};

use rustix::system::{RebootCommand, finit_module, reboot};
use vestibule_transport::protocol::control::Exit;

pub(crate) use self::guest::Guest;
use crate::error::{BoxError, cannot};

/// Runs the image's program, and then reboots, which is how an enclave ends.
pub(crate) fn run(guest: &Guest) -> ! {
    let outcome = boot(guest).map_or_else(|error| error.to_string(), |exit| exit.to_string());
    let _ = writeln!(io::stderr(), "vestibule-init: {outcome}");
    // The console is a serial port, and a reboot does not wait for it.
    let _ = rustix::termios::tcdrain(io::stderr());
    let _ = reboot(RebootCommand::Restart);
    // The kernel panics when process 1 exits, which also ends the enclave.
    std::process::exit(1)
}

fn boot(guest: &Guest) -> Result<Exit, BoxError> {
    guest.modules.lines().try_for_each(load_module)?;
    mounts::enter_rootfs(guest)?;
    heartbeat::send(guest).map_err(cannot("exchange the heartbeat with the parent"))?;
    program::run(program::parse(&guest.cmd, &guest.env))
}

fn load_module(name: &str) -> Result<(), BoxError> {
    let load = || {
        finit_module(File::open(name)?, c"", 0)?;
        // The file is in memory, which the program can use better.
        fs::remove_file(name)
    };
    load().map_err(cannot(format_args!(
        "load {name} (is it this kernel's, and after those it needs?)"
    )))
}
