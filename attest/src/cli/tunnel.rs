//! `tunnel`: its checks of the arguments, its signals and its log.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread;
use std::time::Duration;

use crate::client::Connector;
use crate::client::tunnel::{Address, Error, Listener, Tunnel};
use crate::json::Report;
use crate::stream::Attested;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::runtime::Builder;
use tokio::signal::unix::{SignalKind, signal};

use super::failure::Failure;
use super::{args, output};

/// Each connection takes up to three. macOS refuses a limit of infinity, which is its hard limit.
const WANTED_DESCRIPTORS: u64 = 65_536;

/// The log takes a burst of this many lines, and then one for each pause.
const LOG_BURST: usize = 64;
const LOG_PAUSE: Duration = Duration::from_millis(20);

pub(super) fn run(args: &args::Tunnel, json: bool) -> Result<(), Failure> {
    check_exposure(args)?;
    let tunnel = Tunnel::new(connector(args)?, &args.server)?;
    raise_descriptor_limit();
    let runtime = Builder::new_multi_thread().enable_all().build().map_err(Failure::unusable)?;
    let outcome = runtime.block_on(async {
        let catch = |kind| signal(kind).map_err(Failure::unusable);
        let mut terminate = catch(SignalKind::terminate())?;
        let mut interrupt = catch(SignalKind::interrupt())?;
        tokio::select! {
            failure = serve(args, tunnel, json) => failure,
            _ = terminate.recv() => Ok(()),
            _ = interrupt.recv() => Ok(()),
        }
    });
    // A name look-up that timed out may still be running.
    runtime.shutdown_background();
    outcome
}

/// Ends only if the start fails.
async fn serve(args: &args::Tunnel, tunnel: Tunnel, json: bool) -> Result<(), Failure> {
    let mut hangup = signal(SignalKind::hangup()).map_err(Failure::unusable)?;
    let log = Log::start()?;
    let listener = Listener::bind(&args.listen).map_err(Failure::unusable)?;
    announce(&tunnel.check().await?, listener.address(), json)?;

    let reload = async {
        while hangup.recv().await.is_some() {
            log.write(match connector(args) {
                Ok(connector) => {
                    tunnel.reload(connector);
                    "reloaded the policies".to_owned()
                }
                Err(failure) => format!("error: the old policies stay in force: {failure}"),
            });
        }
    };
    let report = {
        let log = log.clone();
        move |error: Error| {
            log.write(match error.refusal() {
                Some(refusal) => format!("refused ({}): {error}", refusal.rule()),
                None => format!("error: {error}"),
            });
        }
    };
    let (never, ()) = tokio::join!(tunnel.serve(listener, report), reload);
    match never {}
}

fn connector(args: &args::Tunnel) -> Result<Connector, Failure> {
    args.identity.add_to(args.connection.connector(args.policy.load()?))
}

fn check_exposure(args: &args::Tunnel) -> Result<(), Failure> {
    let Address::Tcp(address) = args.listen else { return Ok(()) };
    if !address.ip().to_canonical().is_loopback() && !args.allow_remote {
        return Err(Failure::unusable(format!(
            "{address} is not on loopback, and traffic to the tunnel has no TLS: listen on \
             127.0.0.1 or unix:PATH, or add --allow-remote"
        )));
    }
    if args.identity.cert.is_some() && !args.share_cert {
        return Err(Failure::unusable(format!(
            "every user and program that can reach {address} would act with your certificate: \
             listen on unix:PATH, or add --share-cert"
        )));
    }
    Ok(())
}

fn announce(attested: &Attested, address: &Address, json: bool) -> Result<(), Failure> {
    let report = Report::Verified(&attested.document, attested.ingress);
    if json {
        let mut report = report.json();
        report["listen"] = address.to_string().into();
        return output::json(&report);
    }
    report.print(false)?;
    output::bytes(
        format!("\ntunnel {}\nready\n", output::printable(&address.to_string())).as_bytes(),
    )
}

fn raise_descriptor_limit() {
    let limit = getrlimit(Resource::Nofile);
    let wanted = limit.maximum.map_or(WANTED_DESCRIPTORS, |most| most.min(WANTED_DESCRIPTORS));
    if limit.current.is_some_and(|current| current < wanted) {
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), ..limit });
    }
}

/// Lines for standard error. A thread writes them, so that a full pipe stalls no connection.
#[derive(Clone)]
struct Log {
    lines: SyncSender<String>,
    dropped: Arc<AtomicU64>,
}

impl Log {
    fn start() -> Result<Self, Failure> {
        let (lines, queue) = sync_channel::<String>(LOG_BURST);
        let log = Self { lines, dropped: Arc::default() };
        let dropped = Arc::clone(&log.dropped);
        let writer = move || {
            for line in queue {
                output::note(&line);
                if let count @ 1.. = dropped.swap(0, Relaxed) {
                    output::note(&format!("{count} more lines were left out"));
                }
                thread::sleep(LOG_PAUSE);
            }
        };
        thread::Builder::new().spawn(writer).map_err(Failure::unusable)?;
        Ok(log)
    }

    fn write(&self, line: String) {
        if self.lines.try_send(line).is_err() {
            self.dropped.fetch_add(1, Relaxed);
        }
    }
}
