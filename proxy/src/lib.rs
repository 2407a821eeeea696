//! The parent instance's proxy for AWS Nitro Enclaves.
//!
//! It carries TCP connections into an enclave as streams on a few long-lived links, or, with
//! `--forward`, as one raw connection each. It makes the enclave's connections out, as far as its
//! rules permit. It looks inside none of them, unless a port uses keyless TLS.
//!
//! The library's only public item is [`main`], so that another program can run the proxy as one of its own
//! commands.

mod admin;
mod backoff;
mod cli;
mod descriptors;
mod egress;
mod error;
mod gateway;
mod handover;
mod in_process;
mod ingress;
mod inputs;
mod link;
mod logging;
mod nitro_cli;
mod options;
mod owner;
mod server;
mod state;
mod stats;
mod worker;
mod yaml;

use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;

use vestibule_transport::QueuedStderr;

#[doc(hidden)]
pub use self::in_process::InProcess;

/// Runs the proxy's command line. The first argument is the program's name.
///
/// ```no_run
/// let status = vestibule_proxy::main(["vestibule-proxy", "--cid", "16"].map(Into::into));
/// ```
pub fn main(args: impl IntoIterator<Item = OsString>) -> ExitCode {
    let status = cli::run(args.into_iter().collect()).unwrap_or_else(|error| {
        QueuedStderr::print_last(format_args!("vestibule-proxy: {error}"));
        error.exit_code()
    });
    let _ = QueuedStderr.flush();
    status
}
