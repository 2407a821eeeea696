//! The supervisor, which puts a program that embeds nothing behind the runtime.

mod listening;
mod memory;
mod metrics;
mod program;
mod reverse_proxy;
mod tcp;
mod variables;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use enclave_runtime::supervisor::http_proxy::{self, Dialer};
use enclave_runtime::supervisor::{self as runtime, ProgramMetrics, Supervised};
use enclave_runtime::{Builder, Limits, Readiness, Server, WriteCap};
use rustix::process::Signal;
use tokio::time::timeout;
use vestibule_manifest::Manifest;
use vestibule_manifest::supervisor::Options;
use vestibule_transport::Workers;
use vestibule_transport::protocol::control::Exit;

use self::program::{Launch, Program};
use crate::error::BoxError;
use crate::isolation::Isolation;
use crate::{sys, transparent};

/// How long a program has between SIGTERM and SIGKILL, when the parent has asked for a drain.
const GRACE: Duration = Duration::from_secs(10);

/// Runs the program to its end.
pub(crate) fn run(cli: &Options) -> Result<Exit, BoxError> {
    let _ = tracing_subscriber::fmt()
        .with_max_level(cli.log_level)
        .with_target(false)
        .with_writer(enclave_runtime::log_writer)
        .try_init();
    let program_metrics = Arc::<ProgramMetrics>::default();
    let (builder, manifest, launch, isolation) =
        set_up(cli, program_metrics.clone()).inspect_err(runtime::report_error)?;
    supervise(builder, &manifest, launch, &isolation, &program_metrics)
}

/// The builder learns the platform and the manifest first, so that errors can reach the parent.
fn set_up(
    cli: &Options,
    program_metrics: Arc<ProgramMetrics>,
) -> Result<(Builder, Manifest, Launch<'_>, Isolation), BoxError> {
    let mut builder = enclave_runtime::builder();
    builder = cli.simulate.iter().fold(builder, Builder::simulate);
    builder = cli.lab.iter().fold(builder, Builder::lab);
    builder = cli.cid.into_iter().fold(builder, Builder::cid);
    let manifest = Manifest::load(&cli.manifest)?;
    builder = builder.manifest(manifest.clone());
    manifest.check_supervised()?;
    let isolation = Isolation::enter(cli)?;
    let launch = Launch::find(cli)?;

    let mut limits = Limits::default();
    limits.drain_timeout = cli.drain_timeout;
    builder = builder.limits(limits);
    builder = cli.workers.into_iter().fold(builder, Builder::workers);
    builder = builder.write_cap(cli.write_cap.map(WriteCap::new).transpose()?.unwrap_or_default());
    builder = metrics::add_source(tcp::add_handlers(builder, &manifest), &manifest);
    let is_measured = matches!(isolation, Isolation::Namespaces) || cli.lab.is_some();
    let supervised = Supervised {
        manifest_dir: cli.manifest.parent().unwrap_or(Path::new("")).to_owned(),
        measured: if is_measured { launch.measured()? } else { Vec::new() },
        metrics: program_metrics,
    };
    Ok((runtime::supervise(builder, supervised), manifest, launch, isolation))
}

#[tokio::main(flavor = "current_thread")]
async fn supervise(
    builder: Builder,
    manifest: &Manifest,
    launch: Launch<'_>,
    isolation: &Isolation,
    program_metrics: &Arc<ProgramMetrics>,
) -> Result<Exit, BoxError> {
    let readiness = Readiness::new(false);
    let (builder, app) = reverse_proxy::add_to(builder, manifest, program_metrics.clone());
    let booted = builder.readiness(readiness.clone()).boot()?;
    let dialer = Dialer::new(booted.egress());
    let variables = variables::of(manifest, launch.user(), &booted);
    let variables = variables.inspect_err(runtime::report_error)?;
    let mut server = booted.start(app)?;
    let workers = runtime::workers(&server);
    use_batch_scheduling(workers);
    let start = || -> Result<_, BoxError> {
        if let Some(port) = manifest.proxy_port() {
            http_proxy::serve(workers, port, dialer.clone())?;
        }
        if manifest.has_transparent_egress() {
            transparent::start(&dialer, manifest.egress(), workers, isolation)?;
        }
        launch.start(manifest, variables)
    };
    let mut program = start().inspect_err(runtime::report_error)?;

    let exit = tokio::select! {
        exit = wait_for_exit(&mut program, &mut server, &readiness) => exit?,
        never = listening::set_ready_when_it_listens(manifest, &readiness) => match never {},
        never = memory::follow(&program_metrics.memory) => match never {},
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
