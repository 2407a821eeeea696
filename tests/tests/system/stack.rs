//! A simulation folder, and the processes that run in it.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;
use test_support::process::{Process, wait_for};
use vestibule_transport::protocol::StreamHeader;
use vestibule_transport::{Network, link};

use test_support::client;

/// Port 8080 is served plain, and 8443 with TLS.
const MANIFEST: &str =
    "version: v1\nname: test\ningress:\n  - listen_port: 8080\n  - listen_port: 8443\n";

pub(crate) fn subject(program: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_subject"));
    command.arg(program);
    command
}

pub(crate) struct Simulation(TempDir);

impl Simulation {
    pub(crate) fn new() -> Self {
        Self::with_manifest("")
    }

    /// `more` is added to the usual manifest.
    pub(crate) fn with_manifest(more: &str) -> Self {
        // Some tests hold thousands of connections.
        test_support::process::raise_descriptor_limit().unwrap();
        let simulation = Self(tempfile::tempdir().unwrap());
        simulation.rewrite_manifest(more);
        simulation
    }

    /// For the programs that start from now on.
    pub(crate) fn rewrite_manifest(&self, more: &str) {
        std::fs::write(self.file("enclaver.yaml"), [MANIFEST, more].concat()).unwrap();
    }

    pub(crate) fn dir(&self) -> &Path {
        self.0.path()
    }

    pub(crate) fn file(&self, name: &str) -> PathBuf {
        self.dir().join(name)
    }

    fn command(&self, program: &str) -> Command {
        let mut command = subject(program);
        command.arg("--simulate").arg(self.dir()).args(["--workers", "2"]);
        command
    }

    /// `program` is `hello-world`, `sample` or `strict`.
    pub(crate) fn enclave_command(&self, program: &str) -> Command {
        let mut command = self.command(program);
        command.arg("--manifest").arg(self.file("enclaver.yaml"));
        command.args(["--plain", "8080", "--direct", "127.0.0.1:0"]);
        command
    }

    pub(crate) fn enclave(&self, program: &str) -> Process {
        Process::start(&mut self.enclave_command(program)).unwrap()
    }

    /// The app that uses egress and the fleet's state.
    pub(crate) fn connected(&self, cid: u32) -> Process {
        let mut command = subject("connected");
        command.arg(self.dir()).arg(self.file("enclaver.yaml")).arg(cid.to_string());
        Process::start(&mut command).unwrap()
    }

    /// Takes a parent's place on a link of its own.
    pub(crate) async fn control_stream(&self, cid: u32) -> link::Stream {
        let address = format!("vsock:{cid}:17010").parse().unwrap();
        let socket = Network::simulated(self.dir()).connect(&address).await.unwrap();
        let config = link::Config::new(link::Budget::new(1 << 20));
        let (link, driver) = link::open(socket, link::Role::Parent, &config).await.unwrap();
        tokio::spawn(driver.run(drop));
        link.open(&StreamHeader::Control.encode()).unwrap()
    }

    pub(crate) fn proxy_command(&self) -> Command {
        let mut command = self.command("proxy");
        command.arg("--manifest").arg(self.file("enclaver.yaml"));
        command.args(["--publish", "0:8080", "--publish", "0:8443", "--admin", "127.0.0.1:0"]);
        command
    }

    pub(crate) fn proxy(&self) -> Proxy {
        Proxy::start(&mut self.proxy_command())
    }

    pub(crate) fn forwarder_command(&self) -> Command {
        let mut command = self.command("proxy");
        command.args(["--forward", "tcp:127.0.0.1:0=vsock:16:8080", "--admin", "127.0.0.1:0"]);
        command
    }

    /// A proxy with one raw route, to the plain port.
    pub(crate) fn forwarder(&self) -> Proxy {
        Proxy::start(&mut self.forwarder_command())
    }

    pub(crate) fn forwarder_to(&self, cid: u32) -> Proxy {
        let route = format!("tcp:127.0.0.1:0=vsock:{cid}:8080");
        Proxy::start(self.command("proxy").args(["--forward", &route]))
    }
}

pub(crate) struct Proxy {
    pub(crate) process: Process,
}

impl Proxy {
    pub(crate) fn start(command: &mut Command) -> Self {
        Self { process: Process::start(command).unwrap() }
    }

    pub(crate) fn plain(&self) -> SocketAddr {
        self.process.tcp("ingress:8080").or_else(|_| self.process.tcp("forward")).unwrap()
    }

    pub(crate) fn tls(&self) -> SocketAddr {
        self.process.tcp("ingress:8443").unwrap()
    }

    pub(crate) fn admin(&self, path: &str) -> client::Reply {
        client::get(self.process.tcp("admin").unwrap(), path).unwrap()
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.admin("/readyz").status == 200
    }

    pub(crate) fn wait_until_ready(&self, ready: bool) {
        wait_for("the proxy's readiness to change", || (self.is_ready() == ready).then_some(()))
            .unwrap();
    }

    pub(crate) fn wait_for_metric(&self, series: &str, is_wanted: impl Fn(u64) -> bool) {
        wait_for(series, || self.find_metric(series).filter(|&value| is_wanted(value))).unwrap();
    }

    pub(crate) fn wait_for_log(&self, text: &str) -> String {
        wait_for(text, || Some(self.process.log()).filter(|log| log.contains(text))).unwrap()
    }

    pub(crate) fn errors(&self, side: &str, cause: &str) -> u64 {
        self.metric(&format!(r#"errors_total{{side="{side}",cause="{cause}"}}"#))
    }

    pub(crate) fn decisions(&self, program: &str, subject: &str, verdict: &str) -> u64 {
        self.find_metric(&Self::decision_series(program, subject, verdict)).unwrap_or(0)
    }

    pub(crate) fn decision_series(program: &str, subject: &str, verdict: &str) -> String {
        format!(r#"decisions_total{{program="{program}",subject="{subject}",verdict="{verdict}"}}"#)
    }

    /// The value of `vestibule_SERIES`, labels included.
    pub(crate) fn metric(&self, series: &str) -> u64 {
        self.find_metric(series).unwrap_or_else(|| panic!("there is no {series}"))
    }

    fn find_metric(&self, series: &str) -> Option<u64> {
        client::metric(self.process.tcp("admin").unwrap(), series)
    }
}
