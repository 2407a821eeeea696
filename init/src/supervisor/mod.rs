//! The supervisor, which puts a program that embeds nothing behind the runtime.

mod headers;
mod http_proxy;
mod listening;
mod memory;
mod origin;
mod program;
mod reverse_proxy;
mod seccomp;
mod tcp;
mod upstream;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use enclave_runtime::supervisor::{self as runtime, Supervised, loopback};
use enclave_runtime::{Builder, Limits, Readiness, Server};
use rustix::process::Signal;
use tokio::time::timeout;
use vestibule_manifest::Manifest;
use vestibule_transport::Workers;
use vestibule_transport::protocol::control::Exit;

use self::program::{Launch, Program};
use self::reverse_proxy::ReverseProxy;
use crate::cli::Cli;
use crate::dialer::Dialer;
use crate::error::BoxError;
use crate::isolation::Isolation;
use crate::{sys, transparent};

/// How long a program has between SIGTERM and SIGKILL, when the parent has asked for a drain.
const GRACE: Duration = Duration::from_secs(10);

/// Runs the program to its end.
pub(crate) fn run(cli: &Cli) -> Result<Exit, BoxError> {
    let _ = tracing_subscriber::fmt()
        .with_max_level(cli.log_level)
        .with_target(false)
        .with_writer(enclave_runtime::log_writer)
        .try_init();
    let manifest = Manifest::load(&cli.manifest)?;
    manifest.check_supervised()?;
    let launch = Launch::find(cli)?;
    let isolation = Isolation::enter(cli)?;
    supervise(cli, &manifest, launch, &isolation)
}

#[tokio::main(flavor = "current_thread")]
async fn supervise(
    cli: &Cli,
    manifest: &Manifest,
    launch: Launch<'_>,
    isolation: &Isolation,
) -> Result<Exit, BoxError> {
    let readiness = Readiness::new(false);
    let program_memory = Arc::<AtomicU64>::default();
    let builder = builder(cli, manifest, &launch, program_memory.clone())?;
    let booted = builder.readiness(readiness.clone()).boot()?;
    let dialer = Dialer::new(booted.egress());
    let mut server = booted.start(ReverseProxy::new(manifest))?;
    let workers = runtime::workers(&server);
    use_batch_scheduling(workers);
    let start = || -> Result<_, BoxError> {
        if let Some(port) = manifest.proxy_port() {
            let dialer = dialer.clone();
            let respond = move |request| http_proxy::respond(dialer.clone(), request);
            loopback::serve(workers, port, respond)?;
        }
        if manifest.has_transparent_egress() {
            transparent::start(&dialer, manifest.egress(), workers, isolation)?;
        }
        launch.start(manifest)
    };
    let mut program = start().inspect_err(|error| runtime::report_failure(&error.to_string()))?;

    let exit = tokio::select! {
        exit = wait_for_exit(&mut program, &mut server, &readiness) => exit?,
        never = listening::set_ready_when_it_listens(manifest, &readiness) => match never {},
        never = memory::follow(&program_memory) => match never {},
    };
    tracing::debug!("{exit}");
    program.clean_up().await;
    let delivered = async { tokio::join!(runtime::drain_clients(&mut server), dialer.flushed()) };
    tokio::select! {
        _ = delivered => {}
        () = program.interruption() => {}
    }
    runtime::report_exit(exit);
    runtime::stop(server).await;
    Ok(exit)
}

fn builder(
    cli: &Cli,
    manifest: &Manifest,
    launch: &Launch<'_>,
    memory: Arc<AtomicU64>,
) -> Result<Builder, BoxError> {
    let mut limits = Limits::default();
    limits.drain_timeout = cli.drain_timeout;
    let mut builder = enclave_runtime::builder().manifest(manifest.clone());
    builder = builder.write_cap(cli.write_cap).limits(limits);
    builder = cli.simulate.iter().fold(builder, Builder::simulate);
    builder = cli.lab.iter().fold(builder, Builder::lab);
    builder = cli.cid.into_iter().fold(builder, Builder::cid);
    builder = cli.workers.into_iter().fold(builder, Builder::workers);

    let is_simulated = cli.simulate.is_some() || cli.lab.is_some();
    let supervised = Supervised {
        manifest_dir: cli.manifest.parent().unwrap_or(Path::new("")).to_owned(),
        measured: if is_simulated { launch.measured()? } else { Vec::new() },
        memory,
    };
    Ok(runtime::supervise(tcp::add_handlers(builder, manifest), supervised))
}

/// The workers share their cores with the program. If each of its replies woke one at once, every
/// reply would cost two context switches and a write of its own on the link.
fn use_batch_scheduling(threads: &Workers) {
    for worker in threads.handles() {
        worker.spawn(async {
            if let Err(error) = sys::stop_preempting() {
                tracing::debug!(%error, "cannot change a worker's scheduling policy");
            }
        });
    }
}

/// Waits for the program's end, and brings it about if the parent asks for a drain.
async fn wait_for_exit(
    program: &mut Program,
    server: &mut Server,
    readiness: &Readiness,
) -> Result<Exit, BoxError> {
    let drained = async {
        runtime::drain_requested(server).await;
        runtime::drain_clients(server).await;
    };
    tokio::select! {
        exit = program.wait(readiness) => return exit,
        () = drained => program.signal(Signal::TERM),
    }
    if let Ok(exit) = timeout(GRACE, program.wait(readiness)).await {
        return exit;
    }
    program.signal(Signal::KILL);
    program.wait(readiness).await
}
