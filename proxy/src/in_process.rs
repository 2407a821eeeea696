//! A proxy on threads of the caller's process, for `vestibule-test`.

use std::ffi::OsString;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use tokio::sync::SetOnce;

use crate::inputs::Inputs;
use crate::link::Links;
use crate::owner::{Owner, address_of, until};
use crate::{cli, server};

/// A running proxy. It catches no signal and prints nothing. Dropping it resets its clients.
#[derive(Debug)]
pub struct InProcess {
    listeners: String,
    links: Arc<Links>,
    stop: Arc<SetOnce<()>>,
    thread: Option<JoinHandle<Result<(), String>>>,
}

struct Caller {
    links: Arc<Links>,
    started: mpsc::Sender<(String, Arc<Links>)>,
    stop: Arc<SetOnce<()>>,
}

impl InProcess {
    /// Takes the program's flags, and returns once it listens.
    pub fn start(flags: Vec<OsString>) -> Result<Self, String> {
        let options = cli::options(flags).map_err(|error| error.to_string())?;
        let inputs = Inputs::load(&options, None).map_err(|error| error.to_string())?;
        let stop = Arc::<SetOnce<()>>::default();
        let (started, start) = mpsc::channel();
        let attach = {
            let stop = stop.clone();
            move |links: &Arc<Links>| Ok(Caller { links: links.clone(), started, stop })
        };
        let run = move || {
            server::run_for(&options, inputs, attach).map(drop).map_err(|it| it.to_string())
        };
        let thread = thread::Builder::new().spawn(run).map_err(|error| error.to_string())?;
        match start.recv() {
            Ok((listeners, links)) => Ok(Self { listeners, links, stop, thread: Some(thread) }),
            Err(_) => Err(thread.join().ok().and_then(Result::err).unwrap_or_default()),
        }
    }

    /// Where it listens for `role`, such as `ingress:8443`.
    pub fn address(&self, role: &str) -> Option<SocketAddr> {
        address_of(&self.listeners, role)
    }

    /// Waits until an enclave is ready.
    pub async fn ready(&self) {
        until(|| self.links.check_ready().is_ok()).await;
    }
}

impl Drop for InProcess {
    fn drop(&mut self) {
        let _ = self.stop.set(());
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

impl Owner for Caller {
    fn announce(&mut self, listeners: &str) -> io::Result<()> {
        let _ = self.started.send((listeners.to_owned(), self.links.clone()));
        Ok(())
    }

    async fn stop_requested(&mut self) {
        self.stop.wait().await;
    }
}
