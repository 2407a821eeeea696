//! The image under test, kept running by `vestibule-proxy run`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{env, thread};

use rustix::process::{Pid, Signal, kill_process};
use vestibule_transport::{Address, Network, WriteCap};

use crate::client::{Security, Target};
use crate::error::{Context, Error};
use crate::stack;

const PROXY: &str = "vestibule-proxy";
const PLAIN_PORT: u32 = 8080;
const TLS_PORT: u32 = 8443;
const LAUNCH_TIME: Duration = Duration::from_secs(300);

/// The ways to it. Dropping it ends the enclave.
pub(super) struct Enclave {
    pub(super) full: Target,
    pub(super) no_proxy: Target,
    /// Through the proxy, and not verified.
    pub(super) tls: Target,
    pub(super) admin: Target,
    _run: Run,
}

struct Run(Child);

impl Enclave {
    /// `options` begin with the image.
    pub(super) fn start(
        options: &[OsString],
        cid: u32,
        write_cap: WriteCap,
        simulation: Option<&Path>,
    ) -> Result<Self, Error> {
        let mut command = stack::terminated_with_us(&proxy()).cannot("find this program")?;
        command.arg("run").args(options).stdin(Stdio::null()).stdout(Stdio::piped());
        command.args(["--bind=127.0.0.1", "--admin=127.0.0.1:0", "--exit-with-program"]);
        command.args([PLAIN_PORT, TLS_PORT].map(|port| format!("--publish=0:{port}")));
        command.args([format!("--cid={cid}"), format!("--write-cap={write_cap}")]);
        if let Some(folder) = simulation {
            command.arg("--simulate").arg(folder);
        }
        let mut run = Run(command.spawn().cannot(format_args!("start {PROXY}"))?);

        let output = run.0.stdout.take().expect("standard output is piped");
        let (announce, announced) = mpsc::sync_channel(1);
        thread::spawn(move || stack::read_output(output, announce, mpsc::sync_channel(0).0));
        let announced = announced.recv_timeout(LAUNCH_TIME).map_err(|cause| match cause {
            RecvTimeoutError::Timeout => format!("the enclave did not answer in {LAUNCH_TIME:?}"),
            RecvTimeoutError::Disconnected => format!("`{PROXY} run` stopped, and logged why"),
        });
        let announced = announced.map_err(Error::Failed)?;

        let network = simulation.map_or_else(Network::real, Network::simulated);
        let network = network.with_write_cap(write_cap);
        let target = |address, security| Target::hello_world(network.clone(), address, security);
        let listener = |name: String| {
            let address = announced.get(&name).ok_or("it announced none");
            address
                .cannot(format_args!("find the proxy's {name}"))?
                .parse()
                .map_err(Error::unusable)
        };
        Ok(Self {
            full: target(listener(format!("ingress:{PLAIN_PORT}"))?, Security::Plain),
            no_proxy: target(Address::Vsock { cid, port: PLAIN_PORT }, Security::Plain),
            tls: target(listener(format!("ingress:{TLS_PORT}"))?, Security::insecure()),
            admin: target(listener("admin".into())?, Security::Plain),
            _run: run,
        })
    }
}

/// The one beside this program, or else the one on the `PATH`.
fn proxy() -> PathBuf {
    let beside = env::current_exe().ok().map(|path| path.with_file_name(PROXY));
    beside.filter(|path| path.exists()).unwrap_or(PROXY.into())
}

impl Drop for Run {
    fn drop(&mut self) {
        let _ = kill_process(Pid::from_child(&self.0), Signal::TERM);
        let _ = self.0.wait();
    }
}
