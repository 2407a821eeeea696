//! hello-world behind the proxy, as separate processes that cannot outlive this one.
//!
//! `cargo run` and `cargo install` build one program, so the children are this program again, under
//! a hidden command. Each exits when its standard input closes, which the kernel does however this
//! process ends. The temporary folder belongs to a third child, so it goes even after a `SIGKILL`.

mod child;
mod roles;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use vestibule_attest::Verifier;
use vestibule_transport::{Address, Network, SIMULATED_CID};

use self::child::Child;
use self::roles::Role;
pub(crate) use self::roles::{CHILD_COMMAND, ChildCommand};
use crate::client::{self, Security, Target, Url};
use crate::error::{Context, Error};
use crate::report::Place;

const PLAIN_PORT: u16 = 8080;
const TLS_PORT: u16 = 8443;
const LOOPBACK_CID: u32 = 1;

/// What the two programs talk over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    /// Unix sockets.
    Simulation,
    /// Real VSOCK, looped back inside a guest of the QEMU lab.
    Lab,
}

impl Mode {
    pub(crate) fn place(self) -> Place {
        match self {
            Self::Simulation => Place::Simulated,
            Self::Lab => Place::Emulated,
        }
    }
}

/// The running programs, and the ways to reach `/hello-world`. Dropping it stops them.
#[derive(Debug)]
pub(crate) struct Stack {
    /// Plain HTTP through the proxy.
    pub(crate) proxied: Target,
    /// TLS through the proxy, for challenges.
    pub(crate) proxied_tls: Target,
    /// Plain HTTP on the enclave's own VSOCK port.
    pub(crate) vsock: Target,
    /// Plain HTTP on TCP.
    pub(crate) direct: Target,
    folder: PathBuf,
    /// In the order in which they stop.
    _children: [Child; 3],
}

impl Stack {
    pub(crate) fn start(mode: Mode, workers: usize) -> Result<Self, Error> {
        if mode == Mode::Lab {
            vestibule_transport::lab::require_guest().map_err(Error::unusable)?;
        }
        let keeper = Child::start(Role::Folder, &[])?;
        let folder = keeper.announced("folder")?;
        let manifest = format!("{folder}/enclaver.yaml");
        let ingress = format!("[{{listen_port: {PLAIN_PORT}}}, {{listen_port: {TLS_PORT}}}]");
        std::fs::write(&manifest, format!("version: v1\nname: hello-world\ningress: {ingress}\n"))
            .cannot(format_args!("write {manifest}"))?;

        let (network, cid) = match mode {
            Mode::Simulation => (Network::simulated(folder), SIMULATED_CID),
            Mode::Lab => (Network::real(), LOOPBACK_CID),
        };
        let mut app = vec![
            format!("--manifest={manifest}"),
            format!("--workers={workers}"),
            "--log-level=warn".into(),
        ];
        let mut proxy = app.clone();
        app.extend([format!("--plain={PLAIN_PORT}"), "--direct=127.0.0.1:0".into()]);
        proxy.extend([format!("--cid={cid}"), "--bind=127.0.0.1".into()]);
        proxy.extend([PLAIN_PORT, TLS_PORT].map(|port| format!("--publish=0:{port}")));
        match mode {
            Mode::Simulation => {
                app.push(format!("--simulate={folder}"));
                proxy.push(format!("--simulate={folder}"));
            }
            Mode::Lab => app.push(format!("--lab={folder}")),
        }
        let app = Child::start(Role::HelloWorld, &app)?;
        let proxy = Child::start(Role::Proxy, &proxy)?;

        let url: Url = "http://localhost/hello-world".parse().map_err(Error::Unusable)?;
        let target = |address, security| Target {
            url: url.clone(),
            network: network.clone(),
            address,
            security,
        };
        Ok(Self {
            proxied: target(proxy.address(&format!("ingress:{PLAIN_PORT}"))?, Security::Plain),
            proxied_tls: target(
                proxy.address(&format!("ingress:{TLS_PORT}"))?,
                Security::Unverified,
            ),
            vsock: target(Address::Vsock { cid, port: PLAIN_PORT.into() }, Security::Plain),
            direct: target(app.address("direct")?, Security::Plain),
            folder: folder.into(),
            _children: [proxy, app, keeper],
        })
    }

    /// The simulation's folder.
    pub(crate) fn folder(&self) -> &Path {
        &self.folder
    }

    /// A verifier that accepts this hello-world, under the simulator's root.
    pub(crate) fn verifier(&self) -> Result<Arc<Verifier>, Error> {
        client::verifier(&self.folder.join("policy.yaml"))
    }
}
