//! Starting a runtime: the NSM first, then keys, then sockets, then workers.

use std::fmt;
use std::sync::Arc;

use vestibule_attest::nsm::{Measured, Nsm};
use vestibule_attest::server::Endpoint;
use vestibule_manifest::LINK_PORT;
use vestibule_transport::link::{Budget, Config};
use vestibule_transport::{ANY_CID, Address, Network, SIMULATED_CID, Workers, lab};

use crate::builder::{Builder, Platform};
use crate::connection::Worker;
use crate::tls::{self, PortTls};
use crate::{App, Error, links};

/// What the runtime may promise to the parent's streams. It is used only while the app is behind.
const BUDGET: usize = 256 * 1024 * 1024;

/// A runtime that is serving. Dropping it stops the workers and cuts their connections.
#[derive(Debug)]
#[must_use = "dropping a server stops it"]
pub struct Server {
    entrances: Vec<(Entrance, Address)>,
    _workers: Workers,
}

/// A way into the runtime.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Entrance {
    /// The port that the proxy's links connect to.
    Link,
    /// One VSOCK connection for each client of this ingress port.
    Raw(u16),
    /// Plain HTTP on TCP.
    Direct,
}

impl Server {
    pub(crate) fn start(settings: &Builder, app: impl App) -> Result<Self, Error> {
        let plan = tls::plan(&settings.manifest, &settings.plain)?;
        let (nsm, network, default_cid) = open_platform(settings)?;
        for block in settings.manifest.inactive_blocks() {
            tracing::warn!(
                "the manifest's `{block}` block is valid, but this version does not act on it"
            );
        }
        let endpoint = Endpoint::start(nsm, settings.claim.clone())?;
        let ports = plan
            .iter()
            .map(|(&port, names)| Ok((port, names.as_deref().map(PortTls::generate).transpose()?)));
        let ports = Arc::new(ports.collect::<Result<_, Error>>()?);

        let network = network.with_write_cap(settings.write_cap);
        let vsock = |port: u16| Address::Vsock {
            cid: settings.cid.unwrap_or(default_cid),
            port: port.into(),
        };
        // The link port comes last: once the proxy has a link, everything else is there.
        let listeners = (plan.keys().map(|&port| (Entrance::Raw(port), vsock(port))))
            .chain(settings.direct.map(|address| (Entrance::Direct, address.into())))
            .chain([(Entrance::Link, vsock(LINK_PORT))])
            .map(|(entrance, address)| Ok((entrance, network.listen(&address)?)))
            .collect::<Result<Vec<_>, Error>>()?;

        vestibule_transport::raise_descriptor_limit();
        let threads = Workers::start(settings.workers)?;
        let budget = Budget::new(BUDGET);
        let new_worker = |_| {
            let mut link = Config::new(budget.clone());
            link.workers = u16::try_from(threads.handles().len()).unwrap_or(u16::MAX);
            Arc::new(Worker::new(app.clone(), endpoint.clone(), Arc::clone(&ports), link))
        };
        let workers: Arc<[_]> = threads.handles().iter().map(new_worker).collect();

        let mut entrances = Vec::new();
        for (entrance, listener) in listeners {
            entrances.push((entrance, listener.address().clone()));
            let workers = workers.clone();
            let worker = move |index: usize| workers[index].clone();
            match entrance {
                Entrance::Link => threads
                    .serve(listener, move |index, socket| links::serve(worker(index), socket)),
                Entrance::Raw(port) => threads.serve(listener, move |index, socket| {
                    worker(index).serve_socket(socket, Some(port))
                }),
                Entrance::Direct => threads
                    .serve(listener, move |index, socket| worker(index).serve_socket(socket, None)),
            }?;
        }
        Ok(Self { entrances, _workers: threads })
    }

    /// Where the runtime listens.
    pub fn entrances(&self) -> &[(Entrance, Address)] {
        &self.entrances
    }
}

fn open_platform(settings: &Builder) -> Result<(Nsm, Network, u32), Error> {
    let simulator = |dir| Nsm::simulate(dir, &Measured::current_exe(settings.manifest.source())?);
    Ok(match &settings.platform {
        Platform::Nitro => {
            crate::prepare()?;
            (Nsm::open()?, Network::real(), ANY_CID)
        }
        Platform::Simulated(dir) => (simulator(dir)?, Network::simulated(dir), SIMULATED_CID),
        Platform::Lab(dir) => {
            lab::require_guest()?;
            (simulator(dir)?, Network::real(), ANY_CID)
        }
    })
}

impl fmt::Display for Entrance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Link => f.write_str("link"),
            Self::Raw(port) => write!(f, "raw:{port}"),
            Self::Direct => f.write_str("direct"),
        }
    }
}
