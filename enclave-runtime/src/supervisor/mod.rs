//! `vestibule-init`'s supervisor, which puts a program that embeds nothing behind the runtime.

mod cli;
mod headers;
mod http_proxy;
mod isolation;
mod listening;
mod origin;
mod program;
mod reverse_proxy;
mod seccomp;
mod sys;
mod transparent;
mod upstream;
mod way_out;

use std::ffi::OsString;
use std::fmt::Display;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use rustix::process::Signal;
use tokio::time::timeout;
use vestibule_manifest::Manifest;
use vestibule_transport::Workers;
pub use vestibule_transport::protocol::control::Exit;

use self::cli::Cli;
use self::isolation::Isolation;
pub use self::program::reap_until;
use self::program::{Launch, Program};
use self::reverse_proxy::ReverseProxy;
use self::way_out::WayOut;
use crate::app::BoxError;
use crate::builder::Supervised;
use crate::state::Phase;
use crate::{Builder, Readiness, Server, logs};

/// How long a program has between SIGTERM and SIGKILL, when the parent has asked for a drain.
const GRACE: Duration = Duration::from_secs(10);

/// Runs the supervisor's command line. The first argument is the program's name.
///
/// Call it before any thread is started, since simulation moves the process into new namespaces.
///
/// ```no_run
/// let status = enclave_runtime::supervisor::main(std::env::args_os());
/// ```
pub fn main(args: impl IntoIterator<Item = OsString>) -> ExitCode {
    let cli = Cli::parse_from(args);
    let _ = tracing_subscriber::fmt()
        .with_max_level(cli.log_level)
        .with_target(false)
        .with_writer(crate::log_writer)
        .try_init();
    let run = || {
        let manifest = Manifest::load(&cli.manifest)?;
        manifest.check_supervised()?;
        let launch = Launch::find(&cli)?;
        let isolation = Isolation::enter(&cli)?;
        supervise(&cli, &manifest, launch, &isolation)
    };
    run().map(|exit| exit.code().into()).unwrap_or_else(|error| {
        eprintln!("vestibule-init: {error}");
        ExitCode::from(2)
    })
}

#[tokio::main(flavor = "current_thread")]
async fn supervise(
    cli: &Cli,
    manifest: &Manifest,
    launch: Launch,
    isolation: &Isolation,
) -> Result<Exit, BoxError> {
    let readiness = Readiness::new(false);
    let builder = builder(cli, manifest, &launch)?.readiness(readiness.clone());
    let mut server = builder.start(ReverseProxy::new(manifest))?;
    let_replies_gather(&server.threads);
    let way_out = WayOut::new(&server.state);
    let start = || -> Result<_, BoxError> {
        if let Some(port) = manifest.proxy_port() {
            http_proxy::start(&way_out, &server.threads, port)?;
        }
        if manifest.has_transparent_egress() {
            transparent::start(&way_out, &server.threads, isolation)?;
        }
        launch.start(manifest)
    };
    let mut program = start().inspect_err(|error| logs::report_failure(&error.to_string()))?;

    let exit = tokio::select! {
        exit = attend(&mut program, &mut server, &readiness) => exit?,
        never = listening::set_ready_when_it_listens(manifest, &readiness) => match never {},
    };
    tracing::debug!("{exit}");
    program.clean_up().await;
    let delivered = async { tokio::join!(server.see_clients_out(), way_out.flushed()) };
    tokio::select! {
        _ = delivered => {}
        () = program.interruption() => {}
    }
    logs::report_exit(exit);
    Ok(exit)
}

fn builder(cli: &Cli, manifest: &Manifest, launch: &Launch) -> Result<Builder, BoxError> {
    let mut builder = crate::builder().manifest(manifest.clone()).write_cap(cli.write_cap);
    builder.limits.drain_timeout = cli.drain_timeout;
    builder = match (&cli.simulate, &cli.lab) {
        (Some(dir), _) => builder.simulate(dir),
        (_, Some(dir)) => builder.lab(dir),
        _ => builder,
    };
    let supervised = Supervised {
        manifest_dir: cli.manifest.parent().unwrap_or(Path::new("")).to_owned(),
        measured: builder.platform.simulation().map_or(Ok(Vec::new()), |_| launch.measured())?,
    };
    Ok(Builder { cid: cli.cid, workers: cli.workers, supervised: Some(supervised), ..builder })
}

/// The workers share their cores with the program. If each of its replies woke one at once, every
/// reply would cost two context switches and a write of its own on the link.
fn let_replies_gather(threads: &Workers) {
    for worker in threads.handles() {
        worker.spawn(async {
            if let Err(error) = sys::stop_preempting() {
                tracing::debug!(%error, "cannot change a worker's scheduling policy");
            }
        });
    }
}

/// Waits for the program's end, and brings it about if the parent asks for a drain.
async fn attend(
    program: &mut Program,
    server: &mut Server,
    readiness: &Readiness,
) -> Result<Exit, BoxError> {
    let drained = async {
        server.state.reached(Phase::Draining).await;
        server.see_clients_out().await;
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

/// Names the step that an error came from.
trait Context<T> {
    fn cannot(self, action: impl Display) -> Result<T, BoxError>;
}

impl<T, E: Display> Context<T> for Result<T, E> {
    fn cannot(self, action: impl Display) -> Result<T, BoxError> {
        self.map_err(|cause| format!("cannot {action}: {cause}").into())
    }
}
