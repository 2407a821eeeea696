//! An enclave's process 1, for kernels that AWS's init does not fit.
//!
//! It reads the layout that AWS's does, so either can boot an image: the program's files in
//! `/rootfs`, its arguments in `/cmd` and its variables in `/env`.

mod boot;
mod error;
mod heartbeat;
mod mounts;
mod program;

use std::process::ExitCode;

use boot::Guest;

const ABOUT: &str = "\
Boots an AWS Nitro Enclave: loads modules, mounts file systems, tells the parent, and runs the
image's program. The kernel starts it; give it to `vestibule-image build` as --init.";

fn main() -> ExitCode {
    let refusal = match Guest::claim() {
        Ok(guest) => guest.boot(),
        Err(refusal) => refusal,
    };
    match std::env::args_os().nth(1).as_ref().and_then(|first| first.to_str()) {
        Some("-h" | "--help") => println!("{ABOUT}"),
        Some("-V" | "--version") => println!("vestibule-init {}", env!("CARGO_PKG_VERSION")),
        _ => {
            eprintln!("vestibule-init: {refusal}\n\n{ABOUT}");
            return ExitCode::from(2);
        }
    }
    ExitCode::SUCCESS
}
