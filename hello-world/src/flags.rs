//! The command line that the benchmarks, the tests and the lab drive hello-world with. A service of
//! your own needs none of it.

use std::ffi::OsString;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::thread;

use clap::Parser;
use enclave_runtime::{App, Builder, Limits, Manifest, WriteCap};
use tracing::level_filters::LevelFilter;

/// Serves /hello-world, /bytes/N, /sha256, /discard and /attestation from an AWS Nitro Enclave.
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
    #[arg(long, value_name = "DIR", conflicts_with = "simulate", hide = true)]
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
    /// Raw VSOCK connections begin with a PROXY header
    #[arg(long)]
    raw_proxy_protocol: bool,
    /// Keep the process under this many MiB, as an enclave of that size would have to
    #[arg(long, value_name = "MIB")]
    memory: Option<u32>,
    /// off, error, warn, info, debug or trace
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log_level: LevelFilter,
}

/// Runs hello-world's command line. The first argument is the program's name.
pub fn main(args: impl IntoIterator<Item = OsString>) -> ExitCode {
    run(
        args,
        enclave_runtime::builder().simulate_from_env(),
        tower::service_fn(crate::app::respond),
    )
}

/// Runs the same command line around another app, on top of the settings in `builder`.
pub fn run(args: impl IntoIterator<Item = OsString>, builder: Builder, app: impl App) -> ExitCode {
    let cli = Cli::parse_from(args);
    let _ = tracing_subscriber::fmt()
        .with_max_level(cli.log_level)
        .with_target(false)
        .with_writer(enclave_runtime::log_writer)
        .try_init();
    match serve(cli, builder, app) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("hello-world: {error}");
            ExitCode::from(2)
        }
    }
}

#[tokio::main(flavor = "current_thread")]
async fn serve(cli: Cli, builder: Builder, app: impl App) -> Result<(), enclave_runtime::Error> {
    let server = configure(cli, builder)?.start(app)?;
    let entrances = server.entrances().iter();
    let announcement: String =
        entrances.map(|(entrance, address)| format!("{entrance} {address}\n")).collect();
    let running = server.run();
    // Nobody has to be reading, and a full pipe must not keep this thread from its signals.
    thread::Builder::new().spawn(move || writeln!(io::stdout(), "{announcement}ready"))?;
    running.await
}

fn configure(cli: Cli, mut builder: Builder) -> Result<Builder, enclave_runtime::Error> {
    if let Some(file) = cli.manifest {
        builder = builder.manifest(Manifest::load(file)?);
    }
    builder = cli.simulate.into_iter().fold(builder, Builder::simulate);
    builder = cli.lab.into_iter().fold(builder, Builder::lab);
    builder = cli.cid.into_iter().fold(builder, Builder::cid);
    builder = cli.direct.into_iter().fold(builder, Builder::direct);
    builder = cli.workers.into_iter().fold(builder, Builder::workers);
    if let Some(mebibytes) = cli.memory {
        let mut limits = Limits::default();
        limits.memory = Some(u64::from(mebibytes) << 20);
        builder = builder.limits(limits);
    }
    builder = builder.write_cap(cli.write_cap).raw_proxy_protocol(cli.raw_proxy_protocol);
    Ok(cli.plain.into_iter().fold(builder, Builder::plain))
}
