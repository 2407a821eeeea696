//! The processes of one way to serve TLS, started so that what they use can be read.

use std::path::Path;

use serde::Serialize;
use vestibule_transport::Network;

use super::child::{Child, Meter};
use super::roles::Role;
use super::tap::{Crossings, Tap};
use super::{Callgrind, KeyType, TLS_PORT, Usage, write_manifest};
use crate::client::{Security, Target};
use crate::error::Error;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Design {
    /// One process, with TLS and the app.
    Plain,
    /// Keyless TLS: the session in the proxy, its key in the enclave, and the app in a backend.
    KeysOutside,
    /// TLS and the app in the enclave, behind the proxy.
    KeysInside,
}

/// What observes a testbed. Each would disturb the figures of the others, so a testbed has one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Observer {
    /// Nothing but the kernel's own accounts.
    Kernel,
    Hardware,
    Valgrind,
    Tap,
}

/// What a testbed has used since its launch.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Reading {
    pub(crate) all: Usage,
    pub(crate) enclave: Option<Usage>,
    pub(crate) crossings: Option<Crossings>,
}

/// Dropping it stops its processes.
#[derive(Debug)]
pub(crate) struct Testbed {
    pub(crate) target: Target,
    /// The servers outside the enclave. The fields stop in this order.
    others: Vec<Child>,
    tap: Option<Tap>,
    enclave: Option<Child>,
    _folder_owner: Child,
}

impl Testbed {
    pub(crate) fn start(design: Design, key: KeyType, observer: Observer) -> Result<Self, Error> {
        let _folder_owner = Child::start(Role::TempFolder, &[])?;
        let folder = _folder_owner.announced("folder")?.to_owned();
        let start = |role: Role, args: &[String]| {
            let meter = match observer {
                Observer::Kernel | Observer::Tap => Meter::Kernel,
                Observer::Hardware => Meter::Hardware,
                Observer::Valgrind => {
                    Meter::Valgrind(Callgrind::new(format!("{folder}/{role}").into())?)
                }
            };
            Child::start_metered(role, args, meter)
        };
        let target = |address| Target::hello_world(Network::real(), address, Security::insecure());
        if design == Design::Plain {
            let server = start(Role::Bare, &[key.word().into()])?;
            let target = target(server.address("direct")?);
            let others = vec![server];
            return Ok(Self { target, others, tap: None, enclave: None, _folder_owner });
        }

        let mut others = Vec::new();
        let mut tls = format!("self_signed: [localhost], key_type: {}", key.word());
        if design == Design::KeysOutside {
            let backend = start(Role::Bare, &[])?;
            let address = backend.announced("direct")?.trim_start_matches("tcp:");
            tls += &format!(", session_keys: outside, backend: '{address}'");
            tls += ", signatures_per_second: 1000000";
            others.push(backend);
        }
        let ingress = format!("[{{listen_port: {TLS_PORT}, tls: {{{tls}}}}}]");
        let shared = write_manifest(&folder, &ingress, 1)?;
        let enclave = [&shared[..], &[format!("--simulate={folder}")]].concat();
        let enclave = start(Role::HelloWorld, &enclave)?;

        let is_tapped = observer == Observer::Tap;
        let front = if is_tapped { format!("{folder}/tap") } else { folder.clone() };
        let tap = is_tapped.then(|| Tap::start(Path::new(&front), Path::new(&folder)));
        let tap = tap.transpose()?;
        let own = [
            format!("--simulate={front}"),
            format!("--publish=0:{TLS_PORT}"),
            // Under valgrind, an enclave that works can be silent for longer than the default.
            "--link-timeout=10m".into(),
        ];
        let proxy = start(Role::Proxy, &[shared, own.into()].concat())?;
        let target = target(proxy.address(&format!("ingress:{TLS_PORT}"))?);
        others.insert(0, proxy);
        Ok(Self { target, others, tap, enclave: Some(enclave), _folder_owner })
    }

    pub(crate) fn read(&mut self) -> Result<Reading, Error> {
        let enclave = self.enclave.as_mut().map(Child::usage).transpose()?;
        let others = self.others.iter_mut().map(Child::usage);
        let all = others.chain(enclave.map(Ok)).sum::<Result<_, _>>()?;
        Ok(Reading { all, enclave, crossings: self.tap.as_ref().map(Tap::crossings) })
    }
}

impl Reading {
    /// What each of `requests` has used since `earlier`.
    pub(crate) fn since(self, earlier: Self, requests: u64) -> Self {
        let each = |now: f64, then: f64| (now - then) / requests as f64;
        Self {
            all: self.all.zip(earlier.all, each),
            enclave: self.enclave.zip(earlier.enclave).map(|(now, then)| now.zip(then, each)),
            crossings: self.crossings.zip(earlier.crossings).map(|(now, then)| now.zip(then, each)),
        }
    }
}
