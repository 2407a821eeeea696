//! What runs on the enclave's core: hello-world, or nginx behind the supervisor and behind HAProxy.

use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail};
use tempfile::TempDir;
use test_support::process::{Process, Signal, output, wait_for};

use super::contenders::Contender;
use super::cpu::{ENCLAVE_CORE, pinned};
use super::workload::Workload;
use crate::cargo::Built;
use crate::packages;

/// The VSOCK ports. The second is for contenders that reach nginx over a Unix socket.
const PORT: u16 = 8443;
const UNIX_PORT: u16 = 8444;

const MANIFEST: &str = "enclaver.yaml";
const HELLO_WORLD: &str = "hello world";

/// The one enclave that all of a workload's contenders stand in front of.
pub(super) struct Enclave {
    pub(super) processes: Vec<Process>,
    /// Where the app answers with no contender. For tunnels, that is its TLS behind our proxy.
    pub(super) direct: SocketAddr,
    /// The simulation's folder.
    pub(super) dir: String,
    workload: Workload,
    _folder: TempDir,
}

/// What small requests ask for: a body of this many bytes, or else `hello world`.
#[derive(Clone, Copy)]
pub(super) struct Page(pub(super) Option<u32>);

impl Page {
    pub(super) fn path(self) -> String {
        self.0.map_or("/hello-world".into(), |bytes| format!("/bytes/{bytes}"))
    }

    pub(super) fn bytes(self) -> usize {
        self.0.map_or(HELLO_WORLD.len(), |bytes| bytes as usize)
    }
}

impl Enclave {
    pub(super) fn start(built: &Built, workload: Workload, page: Page) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let dir = folder.path().to_str().context("the temporary folder's name is not UTF-8")?;
        let dir = dir.to_owned();
        let direct = free_address()?;
        let mut enclave = Self { processes: Vec::new(), direct, dir, workload, _folder: folder };
        match workload {
            Workload::Supervisor => {
                enclave.write_page(page)?;
                enclave.start_supervisor(built)?;
                enclave.start_sidecar()?;
            }
            _ => enclave.start_hello_world(built)?,
        }
        if workload.is_tunnelled() {
            enclave.start_proxy(built)?;
        }
        Ok(enclave)
    }

    /// The VSOCK port that `contender` is served on.
    pub(super) fn port(contender: Contender) -> u16 {
        match contender {
            Contender::LinksToUnix(_) | Contender::HaproxyToUnix => UNIX_PORT,
            _ => PORT,
        }
    }

    /// The proxy's arguments that publish each of the enclave's ports on a free one of loopback.
    pub(super) fn publish(&self) -> Vec<String> {
        let mut args = vec!["--bind=127.0.0.1".into(), format!("--publish=0:{PORT}")];
        if self.workload == Workload::Supervisor {
            args.push(format!("--manifest={}/{MANIFEST}", self.dir));
            args.push(format!("--publish=0:{UNIX_PORT}"));
        }
        args
    }

    /// What a peer relays to: a Unix socket, or for tunnels a TCP address.
    pub(super) fn socket(&self, peer: Contender) -> String {
        if self.workload.is_tunnelled() {
            return self.direct.to_string();
        }
        let owner = if self.workload == Workload::Supervisor { "sidecar" } else { "16" };
        format!("{}/{owner}-{}.sock", self.dir, Self::port(peer))
    }

    /// Whether `contender` leads to a server that attests, and its clients verify that.
    pub(super) fn attests(&self, contender: Contender) -> bool {
        match self.workload {
            Workload::Supervisor => contender.is_ours(),
            workload => workload.uses_tls() && !matches!(contender, Contender::Unattested(_)),
        }
    }

    fn start_hello_world(&mut self, built: &Built) -> Result<()> {
        let mut app = pinned(ENCLAVE_CORE, built.path("hello-world")?);
        app.args(["--simulate", &self.dir, "--direct", &self.direct.to_string()]);
        if !self.workload.uses_tls() && !self.workload.is_tunnelled() {
            app.arg(format!("--plain={PORT}"));
        }
        self.processes.push(Process::start(&mut app)?);
        Ok(())
    }

    /// The proxy joins the enclave's core, which leaves the other to the clients and their tunnels.
    fn start_proxy(&mut self, built: &Built) -> Result<()> {
        let mut proxy = pinned(ENCLAVE_CORE, built.path("vestibule-proxy")?);
        let proxy = Process::start(proxy.args(["--simulate", &self.dir]).args(self.publish()))?;
        self.direct = proxy.tcp(&format!("ingress:{PORT}"))?;
        self.processes.push(proxy);
        Ok(())
    }

    /// The arguments with which a client attests `contender`'s port.
    pub(super) fn attestation(&self, contender: Contender) -> [String; 3] {
        let policy = format!("--policy={}/policy.yaml", self.dir);
        [policy, "--allow-simulated".into(), format!("--ingress={}", Self::port(contender))]
    }

    fn write_page(&self, page: Page) -> Result<()> {
        if page.0.is_some() {
            std::fs::create_dir(format!("{}/bytes", self.dir))?;
            self.write(&page.path()[1..], &"x".repeat(page.bytes()))?;
        }
        Ok(())
    }

    fn start_supervisor(&mut self, built: &Built) -> Result<()> {
        let loopback = free_address()?;
        let socket = format!("{}/supervised.sock", self.dir);
        let tls = "tls: {self_signed: [localhost]}";
        let manifest = format!(
            "version: v1\nname: peers\ningress:\n\
            - {{listen_port: {PORT}, forward_to: {}, {tls}}}\n\
            - {{listen_port: {UNIX_PORT}, forward_to: 'unix:{socket}', {tls}}}\n",
            loopback.port(),
        );
        let manifest = self.write(MANIFEST, &manifest)?;
        let listen = format!("listen {loopback}; listen unix:{socket};");
        let nginx = self.nginx("supervised", &listen)?;
        let mut init = pinned(ENCLAVE_CORE, built.path("vestibule-init")?);
        init.args(["--simulate", &self.dir, "--manifest", &manifest, "--"]);
        init.arg(nginx.get_program()).args(nginx.get_args());
        self.spawn(&mut init, &socket)
    }

    /// Starts another nginx, which also serves TLS itself, and HAProxy in the supervisor's place.
    fn start_sidecar(&mut self) -> Result<()> {
        let key = format!("{}/sidecar.pem", self.dir);
        let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=peer";
        let mut openssl = Command::new("openssl");
        output(openssl.args(request.split(' ')).args(["-keyout", &key, "-out", &key]))?;

        let loopback = free_address()?;
        let socket = format!("{}/native.sock", self.dir);
        let listen = format!(
            "listen {} ssl; listen {loopback}; listen unix:{socket};
            ssl_protocols TLSv1.3; ssl_certificate {key}; ssl_certificate_key {key};",
            self.direct,
        );
        self.spawn(&mut self.nginx("native", &listen)?, &socket)?;

        let to_loopback = self.socket(Contender::Haproxy);
        let to_unix = self.socket(Contender::HaproxyToUnix);
        // The supervisor tells the app the client's address too.
        let config = format!(
            "global
                nbthread 1
                maxconn 4000
            defaults
                mode http
                option forwardfor
                timeout connect 5s
                timeout client 1m
                timeout server 1m
            listen loopback
                bind unix@{to_loopback} ssl crt {key}
                server app {loopback}
            listen unix
                bind unix@{to_unix} ssl crt {key}
                server app unix@{socket}\n"
        );
        let mut haproxy = pinned(ENCLAVE_CORE, packages::find("haproxy")?);
        haproxy.args(["-db", "-f", &self.write("sidecar.conf", &config)?]);
        self.spawn(&mut haproxy, &to_unix)
    }

    fn nginx(&self, name: &str, listen: &str) -> Result<Command> {
        let dir = &self.dir;
        // The default folders are root's.
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|module| format!("{module}_temp_path {dir}/{module};"))
            .concat();
        let config = format!(
            "daemon off;
            master_process off;
            pid {dir}/{name}.pid;
            error_log stderr;
            events {{ worker_connections 4000; }}
            http {{
                {temporary}
                access_log off;
                keepalive_requests 100000000;
                open_file_cache max=1;
                server {{
                    {listen}
                    root {dir};
                    location = /hello-world {{ return 200 '{HELLO_WORLD}'; }}
                }}
            }}\n"
        );
        let mut nginx = pinned(ENCLAVE_CORE, packages::find("nginx")?);
        nginx.args(["-e", "stderr", "-c", &self.write(&format!("{name}.conf"), &config)?]);
        Ok(nginx)
    }

    /// Starts a server, and waits until it has made `socket`.
    fn spawn(&mut self, command: &mut Command, socket: &str) -> Result<()> {
        self.processes.push(spawn_until(command, || Path::new(socket).exists())?);
        Ok(())
    }

    fn write(&self, name: &str, text: &str) -> Result<String> {
        let file = format!("{}/{name}", self.dir);
        std::fs::write(&file, text).with_context(|| format!("cannot write {file}"))?;
        Ok(file)
    }
}

/// A supervisor that is asked to stop ends its nginx first.
impl Drop for Enclave {
    fn drop(&mut self) {
        for process in &mut self.processes {
            if process.status().is_none() && process.signal(Signal::TERM).is_ok() {
                let _ = process.wait();
            }
        }
    }
}

pub(super) fn free_address() -> Result<SocketAddr> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?)
}

/// Starts a server that does not say when it is ready.
pub(super) fn spawn_until(command: &mut Command, is_ready: impl Fn() -> bool) -> Result<Process> {
    let mut process = Process::spawn(command)?;
    let stopped = wait_for(&format!("{command:?}"), || match process.status() {
        None => is_ready().then_some(None),
        stopped => Some(stopped),
    })?;
    match stopped {
        None => Ok(process),
        Some(status) => bail!("{command:?}: {status}\n{}", process.log()),
    }
}
