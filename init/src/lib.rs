//! `vestibule-init`, which runs a program that embeds nothing in an AWS Nitro Enclave.
//!
//! With arguments it is the supervisor: it puts the program behind `enclave-runtime`'s attested TLS,
//! and carries its connections out. With none it is process 1, for kernels that AWS's init does not
//! fit. The library exists so that tests can link the program.

mod boot;
mod error;
mod hosts;
mod http1;
mod isolation;
mod reaper;
mod supervisor;
mod sys;
mod transparent;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::Parser;
use vestibule_manifest::supervisor::Options;
use vestibule_transport::QueuedStderr;

/// Runs the command line. The first argument is the program's name.
///
/// Call it before any thread is started, since simulation moves the process into new namespaces.
///
/// ```no_run
/// let status = vestibule_init::main(std::env::args_os());
/// ```
pub fn main(args: impl IntoIterator<Item = OsString>) -> ExitCode {
    let args: Vec<_> = args.into_iter().collect();
    let outcome = match boot::Guest::claim() {
        Ok(guest) => boot::run(&guest),
        Err(refusal) if args.len() < 2 => {
            Err(format!("{refusal}\nTo supervise a program, see --help.").into())
        }
        Err(_) => supervisor::run(&Options::parse_from(args)),
    };
    outcome.map(|exit| exit.code().into()).unwrap_or_else(|error| {
        QueuedStderr::print_last(format_args!("vestibule-init: {error}"));
        ExitCode::from(2)
    })
}
