//! Whoever runs a proxy: it hears where the proxy listens, and says when to stop.

use std::io::{self, Write};
use std::net::SocketAddr;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use sd_notify::NotifyState;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::link::Links;

pub(crate) trait Owner {
    /// `listeners` has a `ROLE ADDRESS` line for each.
    fn announce(&mut self, listeners: &str) -> io::Result<()>;

    /// Another proxy has taken the listeners over.
    fn replaced(&mut self) {}

    /// The first request starts the drain, and the second ends it.
    async fn stop_requested(&mut self);
}

/// The TCP address that `listeners` has for `role`, such as `ingress:8443`.
pub(crate) fn address_of(listeners: &str, role: &str) -> Option<SocketAddr> {
    listeners.lines().find_map(|line| line.strip_prefix(role)?.strip_prefix(" tcp:")?.parse().ok())
}

/// The operator of a proxy that is a process of its own: signals, standard output and systemd.
pub(crate) struct Operator(Signals);

impl Operator {
    pub(crate) fn attach(links: &Arc<Links>) -> io::Result<Self> {
        let mut hangups = signal(SignalKind::hangup())?;
        let proxy = links.proxy.clone();
        tokio::spawn(async move {
            while hangups.recv().await.is_some() {
                match &proxy.gateway {
                    Some(gateway) => gateway.reload().await,
                    None => tracing::info!("SIGHUP reloads a gateway file, and there is none"),
                }
            }
        });
        Signals::catch().map(Self)
    }
}

impl Owner for Operator {
    /// Nobody has to be listening, on standard output or for systemd.
    fn announce(&mut self, listeners: &str) -> io::Result<()> {
        print_unblocked(format!("{listeners}ready\n"))?;
        let _ = sd_notify::notify(false, &[NotifyState::Ready]);
        Ok(())
    }

    async fn stop_requested(&mut self) {
        self.0.next().await;
    }
}

/// A full pipe must not keep the caller's thread from its signals.
pub(crate) fn print_unblocked(text: String) -> io::Result<()> {
    thread::Builder::new().spawn(move || io::stdout().write_all(text.as_bytes())).map(drop)
}

/// SIGTERM and SIGINT.
pub(crate) struct Signals(Signal, Signal);

impl Signals {
    pub(crate) fn catch() -> io::Result<Self> {
        Ok(Self(signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?))
    }

    pub(crate) async fn next(&mut self) {
        tokio::select! {
            _ = self.0.recv() => {}
            _ = self.1.recv() => {}
        }
    }
}

pub(crate) async fn until(condition: impl Fn() -> bool) {
    while !condition() {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}
