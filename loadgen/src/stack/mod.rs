//! hello-world behind the proxy, or a user's own server, as separate processes that cannot outlive this one.
//!
//! `cargo run` and `cargo install` build one program, so the children are this program again, under
//! a hidden command. Each exits when its standard input closes, which the kernel does however this
//! process ends. The temporary folder belongs to a third child, so it goes even after a `SIGKILL`.

mod bare;
mod callgrind;
mod child;
mod roles;
mod service;
mod tap;
mod testbed;
mod usage;

use std::path::PathBuf;
use std::time::Instant;

use vestibule_attest::{Verifier, danger};
use vestibule_transport::{Address, Network, SIMULATED_CID};

pub(crate) use self::bare::KeyType;
pub(crate) use self::callgrind::Callgrind;
use self::child::Child;
pub(crate) use self::child::read_output;
use self::roles::Role;
pub(crate) use self::roles::{CHILD_COMMAND, ChildCommand, terminated_with_us};
pub(crate) use self::service::{Service, first_reply};
pub(crate) use self::tap::Crossings;
pub(crate) use self::testbed::{Design, Observer, Reading, Testbed};
pub(crate) use self::usage::{HardwareCounters, Usage, Work};
use crate::client::{Milestone, Security, Target, Version};
use crate::error::{Context, Error};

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

/// The running programs, and the ways to reach `/hello-world`. Dropping it stops them.
#[derive(Debug)]
pub(crate) struct Stack {
    /// Plain HTTP: through the proxy, on the enclave's own VSOCK port, and on TCP.
    targets: [Target; 3],
    /// When hello-world was launched.
    pub(crate) launched: Instant,
    /// When each program was ready.
    pub(crate) milestones: [Milestone; 2],
    proxied_tls: Address,
    /// The simulation's folder.
    pub(crate) folder: PathBuf,
    /// In the order in which they stop.
    _children: [Child; 3],
}

impl Stack {
    pub(crate) fn start(mode: Mode, workers: usize) -> Result<Self, Error> {
        if mode == Mode::Lab {
            vestibule_transport::lab::require_guest().map_err(Error::unusable)?;
        }
        let folder_owner = Child::start(Role::TempFolder, &[])?;
        let folder = folder_owner.announced("folder")?;
        let ingress = format!("[{{listen_port: {PLAIN_PORT}}}, {{listen_port: {TLS_PORT}}}]");
        let mut app = write_manifest(folder, &ingress, workers)?;

        let (network, cid) = match mode {
            Mode::Simulation => (Network::simulated(folder), SIMULATED_CID),
            Mode::Lab => (Network::real(), LOOPBACK_CID),
        };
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
        let launched = Instant::now();
        let app = Child::start(Role::HelloWorld, &app)?;
        let app_ready = ("enclave ready", Instant::now());
        let proxy = Child::start(Role::Proxy, &proxy)?;
        let milestones = [app_ready, ("proxy ready", Instant::now())];

        let addresses = [
            proxy.address(&format!("ingress:{PLAIN_PORT}"))?,
            Address::Vsock { cid, port: PLAIN_PORT.into() },
            app.address("direct")?,
        ];
        Ok(Self {
            targets: addresses.map(|it| Target::hello_world(network.clone(), it, Security::Plain)),
            launched,
            milestones,
            proxied_tls: proxy.address(&format!("ingress:{TLS_PORT}"))?,
            folder: folder.into(),
            _children: [proxy, app, folder_owner],
        })
    }

    /// The full, no-proxy and direct ways to `path`, or else to `/hello-world`.
    pub(crate) fn targets(&self, path: Option<&str>, version: Version) -> [Target; 3] {
        self.targets.each_ref().map(|it| Target { version, ..it.at(path.unwrap_or(&it.url.path)) })
    }

    /// TLS through the proxy, to this hello-world and no other, under the simulator's root.
    pub(crate) fn attested(&self) -> Result<Target, Error> {
        let policy = danger::policy_from_file(self.folder.join("policy.yaml"));
        let security = Security::Attested(Verifier::new(policy.map_err(Error::unusable)?).into());
        Ok(Target { address: self.proxied_tls.clone(), security, ..self.targets[0].clone() })
    }
}

/// Returns the arguments that hello-world and the proxy both take.
fn write_manifest(folder: &str, ingress: &str, workers: usize) -> Result<Vec<String>, Error> {
    let manifest = format!("{folder}/enclaver.yaml");
    std::fs::write(&manifest, format!("version: v1\nname: hello-world\ningress: {ingress}\n"))
        .cannot(format_args!("write {manifest}"))?;
    Ok(vec![
        format!("--manifest={manifest}"),
        format!("--workers={workers}"),
        "--log-level=warn".into(),
    ])
}
