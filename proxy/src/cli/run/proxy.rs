//! The proxy as a child of `run`, from both sides.
//!
//! It reads its inputs from standard input. On standard output it prints its listeners and
//! `ready`, then `serving` once an enclave is ready, `exit N` for each program that ends, and
//! `replaced` after a handover. SIGUSR1 fails its `/readyz`, and changes nothing else.

use std::cell::Cell;
use std::env;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::process::{ExitCode, ExitStatus, Stdio};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Pid, Signal, kill_process, set_parent_process_death_signal};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{SetOnce, watch};
use tokio::time::sleep;

use super::args::{Role, Run};
use crate::backoff::Backoff;
use crate::error::Error;
use crate::inputs::Inputs;
use crate::link::Links;
use crate::options::{Limits, Options};
use crate::owner::{Operator, Owner, until};
use crate::{logging, server};

pub(super) fn serve(run: &Run) -> Result<ExitCode, Error> {
    // An orphan would keep the ports from the next `run`.
    let _ = set_parent_process_death_signal(Some(Signal::KILL));
    let options = Options {
        cid: vec![run.cid()],
        enclave_name: Vec::new(),
        simulate: run.sockets(),
        exit_with_program: false,
        limits: Limits { drain_delay: None, ..run.options.limits },
        ..run.options.clone()
    };
    logging::start(&options);
    let inputs = Inputs::from_json(io::stdin())?;
    server::run_for(&options, inputs, |links| Ok(Launcher(Operator::attach(links)?, links.clone())))
}

/// `run`, as its proxy sees it.
struct Launcher(Operator, Arc<Links>);

impl Owner for Launcher {
    fn announce(&mut self, listeners: &str) -> io::Result<()> {
        let mut notices = signal(SignalKind::user_defined1())?;
        let mut exits = self.1.exit.subscribe();
        writeln!(io::stdout(), "{listeners}ready")?;
        let links = self.1.clone();
        tokio::spawn(async move {
            let serving = async {
                until(|| links.check_ready().is_ok()).await;
                let _ = writeln!(io::stdout(), "serving");
            };
            let ended = async {
                while exits.changed().await.is_ok() {
                    let code = exits.borrow_and_update().map_or(0, |exit| exit.code());
                    let _ = writeln!(io::stdout(), "exit {code}");
                }
            };
            let noticed = async {
                notices.recv().await;
                links.proxy.is_draining.store(true, Relaxed);
            };
            tokio::join!(serving, ended, noticed)
        });
        Ok(())
    }

    fn replaced(&mut self) {
        let _ = writeln!(io::stdout(), "replaced");
    }

    async fn stop_requested(&mut self) {
        self.0.stop_requested().await;
    }
}

/// The proxy, as `run` sees it.
#[derive(Default)]
pub(super) struct ChildProxy {
    /// The first one's `ROLE ADDRESS` lines.
    pub(super) listeners: SetOnce<String>,
    /// Whether an enclave has ever been ready.
    pub(super) has_served: watch::Sender<bool>,
    /// The status with which a supervised program last ended.
    pub(super) program_status: Cell<Option<u8>>,
    is_simulated: bool,
    is_replaced: Cell<bool>,
    running: Cell<Option<Pid>>,
    is_stopping: SetOnce<()>,
}

impl ChildProxy {
    pub(super) fn new(run: &Run) -> Self {
        Self { is_simulated: run.simulation().is_some(), ..Self::default() }
    }

    /// Keeps a proxy running until [`stop`](Self::stop). Only the first one's start can fail it.
    pub(super) async fn keep(&self, inputs: &Inputs) -> Result<(), Error> {
        let mut backoff = Backoff::default();
        loop {
            let ended = self.run_once(inputs).await;
            let reason = ended.as_ref().map_or_else(ToString::to_string, ToString::to_string);
            match ended {
                _ if self.is_stopping.initialized() => return Ok(()),
                Err(error) if !self.listeners.initialized() => return Err(Error::Workers(error)),
                _ if !self.listeners.initialized() => return Err(Error::NoProxy),
                _ if self.is_replaced.get() => {
                    tracing::info!("another proxy has taken over, and the enclave keeps running");
                    return Ok(());
                }
                _ => tracing::warn!("the proxy has ended ({reason}); starting another"),
            }
            tokio::select! {
                () = sleep(backoff.next_pause()) => {}
                _ = self.is_stopping.wait() => return Ok(()),
            }
        }
    }

    /// Has the proxy drain, and starts no other.
    pub(super) fn stop(&self) {
        let _ = self.is_stopping.set(());
        self.signal(Signal::TERM);
    }

    pub(super) fn signal(&self, signal: Signal) {
        let _ = self.running.get().map(|process| kill_process(process, signal));
    }

    async fn run_once(&self, inputs: &Inputs) -> io::Result<ExitStatus> {
        let mut text = File::from(memfd_create("inputs", MemfdFlags::CLOEXEC)?);
        text.write_all(&inputs.to_json()?)?;
        text.rewind()?;
        let mut command = Role::Proxy.command()?;
        if self.is_simulated {
            // The proxy would hand a developer's own credentials to an image that is only being tried.
            let names = env::vars_os().map(|(name, _)| name);
            for name in names.filter(|name| name.as_encoded_bytes().starts_with(b"AWS_")) {
                command.env_remove(name);
            }
        }
        let mut child = command.stdin(text).stdout(Stdio::piped()).spawn()?;
        self.running.set(child.id().and_then(|id| Pid::from_raw(id.cast_signed())));
        tracing::info!(pid = child.id(), "started the proxy");
        let mut lines = BufReader::new(child.stdout.take().expect("it is piped")).lines();
        let mut listeners = String::new();
        while let Ok(Some(line)) = lines.next_line().await {
            match (line.as_str(), line.strip_prefix("exit ")) {
                ("ready", _) => drop(self.listeners.set(listeners.clone())),
                ("serving", _) => drop(self.has_served.send_replace(true)),
                ("replaced", _) => self.is_replaced.set(true),
                (_, Some(status)) => self.program_status.set(status.parse().ok()),
                _ => listeners += &format!("{line}\n"),
            }
        }
        // Until it has been waited for, its id is nobody else's.
        self.running.set(None);
        child.wait().await
    }
}
