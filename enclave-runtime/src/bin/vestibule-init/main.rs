//! Supervises a program in an enclave, and is process 1 for kernels that AWS's init does not fit.
//!
//! As process 1 it reads the layout that AWS's init does, so either can boot an image: the
//! program's files in `/rootfs`, its arguments in `/cmd` and its variables in `/env`.

mod boot;
mod error;
mod heartbeat;
mod mounts;
mod program;

use std::process::ExitCode;

use boot::Guest;

fn main() -> ExitCode {
    match Guest::claim() {
        Ok(guest) => guest.boot(),
        Err(refusal) if std::env::args_os().len() < 2 => {
            eprintln!("vestibule-init: {refusal}\nTo supervise a program, see --help.");
            ExitCode::from(2)
        }
        Err(_) => enclave_runtime::supervisor::main(std::env::args_os()),
    }
}
