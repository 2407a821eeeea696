//! A simulation folder, and the processes that run in it.

use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;
use test_support::process::{Process, raise_descriptor_limit};
use vestibule_transport::{Network, link};

use crate::common::{Proxy, driver_flag, vestibule};

/// Port 8080 is served plain, and 8443 with TLS.
const MANIFEST: &str =
    "version: v1\nname: test\ningress:\n  - listen_port: 8080\n  - listen_port: 8443\n";

pub(crate) struct Simulation(TempDir);

impl Simulation {
    pub(crate) fn new() -> Self {
        Self::with_manifest("")
    }

    /// `more` is added to the usual manifest.
    pub(crate) fn with_manifest(more: &str) -> Self {
        // Some tests hold thousands of connections.
        raise_descriptor_limit().unwrap();
        let simulation = Self(tempfile::tempdir().unwrap());
        simulation.rewrite_manifest(more);
        simulation
    }

    /// For the programs that start from now on.
    pub(crate) fn rewrite_manifest(&self, more: &str) {
        self.write("enclaver.yaml", &[MANIFEST, more].concat());
    }

    pub(crate) fn dir(&self) -> &Path {
        self.0.path()
    }

    pub(crate) fn file(&self, name: &str) -> PathBuf {
        self.dir().join(name)
    }

    pub(crate) fn write(&self, name: &str, contents: &str) {
        std::fs::write(self.file(name), contents).unwrap();
    }

    /// The usual manifest, an enclave, and a proxy that has found it ready.
    pub(crate) fn start(app: &str) -> (Self, Process, Proxy) {
        let simulation = Self::new();
        let enclave = simulation.enclave(app);
        let proxy = simulation.ready_proxy(&[]);
        (simulation, enclave, proxy)
    }

    fn command(&self, program: &str) -> Command {
        let mut command = vestibule(program);
        command.arg("--simulate").arg(self.dir()).args(["--workers", "2"]);
        command.args(driver_flag(program));
        command
    }

    /// `app` is `hello-world`, `sample`, or `strict`, which is `sample` with low limits.
    pub(crate) fn enclave_command(&self, app: &str) -> Command {
        let mut command = self.command(app);
        command.arg("--manifest").arg(self.file("enclaver.yaml"));
        command.args(["--plain", "8080", "--direct", "127.0.0.1:0"]);
        command
    }

    pub(crate) fn enclave(&self, app: &str) -> Process {
        self.enclave_with(app, &[])
    }

    pub(crate) fn enclave_with(&self, app: &str, flags: &[&str]) -> Process {
        Process::start(self.enclave_command(app).args(flags)).unwrap()
    }

    pub(crate) fn enclave_at(&self, cid: u32) -> Process {
        self.enclave_with("hello-world", &["--cid", &cid.to_string()])
    }

    /// The app that uses egress and the fleet's state.
    pub(crate) fn egress_app_command(&self, cid: u32) -> Command {
        let mut command = vestibule("connected");
        command.arg(self.dir()).arg(self.file("enclaver.yaml")).arg(cid.to_string());
        command
    }

    pub(crate) fn egress_app(&self, cid: u32) -> Process {
        Process::start(&mut self.egress_app_command(cid)).unwrap()
    }

    /// Takes a parent's place on a link of its own.
    pub(crate) async fn control_stream(&self, cid: u32) -> link::Stream {
        let address = format!("vsock:{cid}:17010").parse().unwrap();
        let socket = Network::simulated(self.dir()).connect(&address).await.unwrap();
        let config = link::Config::new(link::Budget::new(1 << 20));
        let (link, driver) = link::open(socket, link::Role::Parent, &config).await.unwrap();
        tokio::spawn(driver.run(drop));
        link.open(&vestibule_transport::protocol::StreamHeader::Control.encode()).unwrap()
    }

    /// With every time-out at its default.
    pub(crate) fn default_proxy_command(&self) -> Command {
        let mut command = self.command("proxy");
        command.arg("--manifest").arg(self.file("enclaver.yaml"));
        command.args(["--publish", "0:8080", "--publish", "0:8443", "--admin", "127.0.0.1:0"]);
        command
    }

    /// This proxy does not take an enclave that is short of CPU for a frozen one.
    pub(crate) fn proxy_command(&self) -> Command {
        let mut command = self.default_proxy_command();
        command.args(["--link-timeout", "10m"]);
        command
    }

    pub(crate) fn handover_command(&self) -> Command {
        let mut command = self.proxy_command();
        command.arg("--handover").arg(self.file("handover"));
        command
    }

    pub(crate) fn proxy(&self, flags: &[&str]) -> Proxy {
        Proxy::start(self.proxy_command().args(flags))
    }

    pub(crate) fn ready_proxy(&self, flags: &[&str]) -> Proxy {
        Proxy::start_ready(self.proxy_command().args(flags))
    }

    /// A proxy with one raw route, to an enclave's plain port.
    pub(crate) fn forwarder(&self, cid: u32, flags: &[&str]) -> Proxy {
        self.forwarder_to(&format!("{cid}:8080"), flags)
    }

    pub(crate) fn forwarder_to(&self, cid_and_port: &str, flags: &[&str]) -> Proxy {
        let route = format!("--forward=tcp:127.0.0.1:0=vsock:{cid_and_port}");
        Proxy::start(self.command("proxy").args([&route, "--admin=127.0.0.1:0"]).args(flags))
    }
}
