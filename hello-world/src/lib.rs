//! The smallest real service on `enclave-runtime`, and the one to copy.
//!
//! [`app`] is the service. The rest turns a command line into a runtime that serves it.

pub mod app;

use std::ffi::OsString;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use enclave_runtime::{App, Builder, Manifest, WriteCap};
use tokio::signal::unix::{SignalKind, signal};
use tracing::level_filters::LevelFilter;

/// Serves /hello-world, /bytes/N, /sha256 and /attestation from an AWS Nitro Enclave.
#[derive(Debug, Parser)]
#[command(name = "hello-world", version)]
struct Cli {
    /// The manifest [default: one ingress, on port 8443]
    #[arg(long, value_name = "FILE")]
    manifest: Option<PathBuf>,
    /// Run without Nitro, with sockets and a simulated NSM in DIR
    #[arg(long, value_name = "DIR")]
    simulate: Option<PathBuf>,
    /// Use real VSOCK with a simulated NSM in DIR; only in a guest of `cargo xtask lab`
    #[arg(long, value_name = "DIR", conflicts_with = "simulate")]
    lab: Option<PathBuf>,
    /// The CID to listen on [default: any, or 16 in simulation]
    #[arg(long, value_name = "N")]
    cid: Option<u32>,
    /// Serve this ingress port without TLS
    #[arg(long, value_name = "PORT")]
    plain: Vec<u16>,
    /// Also serve plain HTTP on TCP; port 0 picks a free one
    #[arg(long, value_name = "IP:PORT")]
    direct: Option<SocketAddr>,
    /// Worker threads [default: one for each core]
    #[arg(long, value_name = "N")]
    workers: Option<NonZeroUsize>,
    /// The most that one system call writes toward VSOCK
    #[arg(long, value_name = "BYTES", default_value_t)]
    write_cap: WriteCap,
    /// off, error, warn, info, debug or trace
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log_level: LevelFilter,
}

/// Runs hello-world's command line. The first argument is the program's name.
pub fn main(args: impl IntoIterator<Item = OsString>) -> ExitCode {
    run(args, tower::service_fn(app::respond))
}

/// Runs the same command line around another app.
pub fn run(args: impl IntoIterator<Item = OsString>, app: impl App) -> ExitCode {
    let cli = Cli::parse_from(args);
    let _ = tracing_subscriber::fmt()
        .with_max_level(cli.log_level)
        .with_target(false)
        .with_writer(io::stderr)
        .try_init();
    match serve(cli, app) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("hello-world: {error}");
            ExitCode::from(2)
        }
    }
}

#[tokio::main(flavor = "current_thread")]
async fn serve(cli: Cli, app: impl App) -> Result<(), Box<dyn std::error::Error>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let server = configure(cli)?.start(app)?;
    let entrances = server.entrances().iter();
    let announcement: String =
        entrances.map(|(entrance, address)| format!("{entrance} {address}\n")).collect();
    // Nobody has to be listening.
    let _ = writeln!(io::stdout(), "{announcement}ready");
    tokio::select! {
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    }
}

fn configure(cli: Cli) -> Result<Builder, enclave_runtime::Error> {
    let manifest = cli.manifest.map(Manifest::load).transpose()?.unwrap_or_default();
    let builder = enclave_runtime::builder().manifest(manifest).write_cap(cli.write_cap);
    // Each flag that was given applies its setting.
    let builder = cli.simulate.into_iter().fold(builder, Builder::simulate);
    let builder = cli.lab.into_iter().fold(builder, Builder::lab);
    let builder = cli.cid.into_iter().fold(builder, Builder::cid);
    let builder = cli.plain.into_iter().fold(builder, Builder::plain);
    let builder = cli.direct.into_iter().fold(builder, Builder::direct);
    Ok(cli.workers.into_iter().fold(builder, Builder::workers))
}
