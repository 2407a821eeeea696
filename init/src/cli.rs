//! The command line.

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use clap::Parser;
use enclave_runtime::WriteCap;
use tracing::level_filters::LevelFilter;

/// Runs any program in an AWS Nitro Enclave, with the manifest's ingress and egress.
///
/// With no arguments, as process 1 of an image from `vestibule-image`, it boots the enclave instead.
#[derive(Debug, Parser)]
#[command(
    name = "vestibule-init",
    version,
    args_override_self = true,
    after_help = "Exit status: the program's, 128 plus the signal that killed it, or 2 if it did not start."
)]
pub(crate) struct Cli {
    /// The manifest
    #[arg(long, value_name = "FILE", default_value = "/etc/enclaver/enclaver.yaml")]
    pub(crate) manifest: PathBuf,
    /// Run without Nitro, in namespaces of its own, with sockets and a simulated NSM in DIR
    #[arg(long, value_name = "DIR")]
    pub(crate) simulate: Option<PathBuf>,
    /// Use real VSOCK with a simulated NSM in DIR; only in a guest of `cargo xtask lab`
    #[arg(long, value_name = "DIR", conflicts_with = "simulate", hide = true)]
    pub(crate) lab: Option<PathBuf>,
    /// The CID to listen on [default: any, or 16 in simulation]
    #[arg(long, value_name = "N")]
    pub(crate) cid: Option<u32>,
    /// Run the program as this user and group, which keeps it from /dev/nsm and from VSOCK
    #[arg(long, value_name = "UID:GID", value_parser = user)]
    pub(crate) user: Option<(u32, u32)>,
    /// Start the program in this folder
    #[arg(long, value_name = "DIR")]
    pub(crate) chdir: Option<PathBuf>,
    /// How long a drain waits for open connections before the program gets SIGTERM
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = humantime::parse_duration)]
    pub(crate) drain_timeout: Duration,
    /// Worker threads [default: one for each core]
    #[arg(long, value_name = "N")]
    pub(crate) workers: Option<NonZeroUsize>,
    /// The most that one system call writes toward VSOCK
    #[arg(long, value_name = "BYTES", default_value_t)]
    pub(crate) write_cap: WriteCap,
    /// off, error, warn, info, debug or trace
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    pub(crate) log_level: LevelFilter,
    /// The program and its arguments
    #[arg(last = true, required = true, value_name = "PROGRAM")]
    pub(crate) command: Vec<OsString>,
}

impl Cli {
    /// Whether the program is to run without root, and be kept from what root could do.
    pub(crate) fn confines_program(&self) -> bool {
        self.user.is_some_and(|(user, _)| user != 0)
    }
}

fn user(text: &str) -> Result<(u32, u32), &'static str> {
    let parse = |(user, group): (&str, &str)| user.parse().ok().zip(group.parse().ok());
    text.split_once(':').and_then(parse).ok_or("write two numbers, such as 1000:1000")
}
