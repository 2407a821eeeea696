//! What is measured, and how each is started.

use std::fmt;
use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use tempfile::TempDir;
use test_support::client::get;
use test_support::process::{Process, wait_for};

use super::workload::Workload;
use super::{CLIENT_CORE, SERVER_CORE, pinned};
use crate::cargo::Built;
use crate::packages;

const KIB: usize = 1024;

const NGINX_STREAM_MODULE: &str = "/usr/lib/nginx/modules/ngx_stream_module.so";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Contender {
    Direct,
    /// Shows what the runtime adds to the direct path.
    BareHyper,
    /// A program in the proxy's place that answers by itself.
    Ceiling,
    Links,
    Raw,
    Socat,
    Haproxy,
    HaproxySplice,
    Nginx,
}

impl Contender {
    pub(super) const PEERS: [Self; 4] =
        [Self::Socat, Self::Haproxy, Self::HaproxySplice, Self::Nginx];

    /// The contenders that are measured under `workload`.
    pub(super) fn of(workload: Workload) -> Vec<Self> {
        use Contender::{BareHyper, Ceiling, Direct, Links, Raw};
        let others: &[Self] = match workload {
            Workload::KeepAlive => &[Direct, BareHyper, Ceiling, Links, Raw],
            Workload::ManyClients => &[Ceiling, Links],
            Workload::Download | Workload::Upload => &[Links, Raw],
            _ => &[Links],
        };
        [others, &Self::PEERS].concat()
    }

    /// Whether it splices out of the Unix socket, which real VSOCK does not allow.
    pub(super) fn splices_out_of_unix(self, workload: Workload) -> bool {
        self == Self::HaproxySplice && !workload.uploads()
    }
}

impl fmt::Display for Contender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Direct => "direct",
            Self::BareHyper => "bare hyper",
            Self::Ceiling => "ceiling for any proxy",
            Self::Links => "Vestibule, links",
            Self::Raw => "Vestibule, raw",
            Self::Socat => "socat",
            Self::Haproxy => "HAProxy",
            Self::HaproxySplice => "HAProxy with splice",
            Self::Nginx => "nginx",
        })
    }
}

/// The one hello-world that all contenders stand in front of.
pub(super) struct Testbed<'a> {
    built: &'a Built,
    app: Process,
    dir: TempDir,
}

/// A contender that answers at `address`.
pub(super) struct Running<'a> {
    pub(super) contender: Contender,
    pub(super) address: SocketAddr,
    process: Option<Process>,
    app: &'a Process,
}

impl<'a> Testbed<'a> {
    pub(super) fn new(built: &'a Built) -> Result<Self> {
        let dir = tempfile::tempdir()?;
        let mut app = pinned(SERVER_CORE, built.path("hello-world")?);
        app.args(["--plain", "8443", "--direct", "127.0.0.1:0", "--simulate"]).arg(dir.path());
        Ok(Self { built, app: Process::start(&mut app)?, dir })
    }

    pub(super) fn start(&self, contender: Contender, workload: Workload) -> Result<Running<'_>> {
        let ours = |core, program, args: &[&str], role| -> Result<_> {
            let process = Process::start(pinned(core, self.built.path(program)?).args(args))?;
            Ok((process.tcp(role)?, Some(process)))
        };
        let dir = self.dir.path().to_str().context("the temporary folder's name is not UTF-8")?;
        let proxy = |option, value, role| {
            ours(CLIENT_CORE, "vestibule-proxy", &["--simulate", dir, option, value], role)
        };
        let peer = |command: fn(&Peer<'_>) -> Result<Command>| -> Result<_> {
            let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
            let mut command = command(&Peer { contender, workload, address, dir })?;
            Ok((address, Some(Process::spawn(&mut command)?)))
        };
        let (address, process) = match contender {
            Contender::Direct => (self.app.tcp("direct")?, None),
            Contender::BareHyper => ours(SERVER_CORE, "bare-hyper", &[], "direct")?,
            Contender::Ceiling => ours(CLIENT_CORE, "canned-reply", &[], "direct")?,
            Contender::Links => proxy("--publish", "0:8443", "ingress:8443")?,
            Contender::Raw => proxy("--forward", "tcp:127.0.0.1:0=vsock:16:8443", "forward")?,
            Contender::Socat => peer(socat)?,
            Contender::Haproxy | Contender::HaproxySplice => peer(haproxy)?,
            Contender::Nginx => peer(nginx)?,
        };
        let mut running = Running { contender, address, process, app: &self.app };
        let answered = wait_for("an answer", || {
            let has_stopped = running.process.as_mut().and_then(Process::status).is_some();
            if has_stopped { Some(None) } else { get(address, "/hello-world").ok().map(Some) }
        })?;
        let log = || running.process.as_ref().map(Process::log).unwrap_or_default();
        answered.with_context(|| format!("{contender} stopped: {}", log()))?;
        Ok(running)
    }
}

impl Running<'_> {
    /// What runs on the app's core.
    pub(super) fn server(&self) -> &Process {
        self.process.as_ref().filter(|_| self.contender == Contender::BareHyper).unwrap_or(self.app)
    }

    /// The CPU time of what shares the load's core, with that of the children that it has reaped.
    pub(super) fn proxy_cpu_time(&self) -> Result<Duration> {
        let proxy = self.process.as_ref().filter(|_| self.contender != Contender::BareHyper);
        let Some(proxy) = proxy else { return Ok(Duration::ZERO) };
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", proxy.id()))?;
        let (_, after_name) = stat.rsplit_once(") ").context("a process has no name")?;
        let children = after_name.split(' ').skip(13).take(2).map(str::parse::<u64>);
        let ticks = children.sum::<Result<u64, _>>()?;
        let children =
            Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second());
        Ok(proxy.cpu_time()? + children)
    }
}

/// One peer, set up for one kind of work with the sizes that served it best there.
struct Peer<'a> {
    contender: Contender,
    workload: Workload,
    address: SocketAddr,
    dir: &'a str,
}

impl Peer<'_> {
    fn buffer(&self) -> usize {
        match self.workload {
            Workload::Download | Workload::Upload => 256 * KIB,
            Workload::BesideDownloads | Workload::BesideUploads => 64 * KIB,
            _ => 16 * KIB,
        }
    }

    /// For pipes, and for the send buffer toward the app.
    fn kernel_buffer(&self) -> usize {
        match self.workload {
            Workload::Download | Workload::Upload => 1024 * KIB,
            _ => 128 * KIB,
        }
    }

    fn target(&self) -> String {
        format!("{}/16-8443.sock", self.dir)
    }

    fn write_config(&self, text: String) -> Result<PathBuf> {
        let file = PathBuf::from(format!("{}/{:?}.conf", self.dir, self.contender));
        std::fs::write(&file, text)?;
        Ok(file)
    }
}

fn socat(peer: &Peer<'_>) -> Result<Command> {
    let mut socat = pinned(CLIENT_CORE, "socat");
    socat.arg(format!("-b{}", peer.buffer()));
    let ip = peer.address.ip();
    let port = peer.address.port();
    socat.arg(format!("TCP-LISTEN:{port},bind={ip},fork,nodelay,backlog=4096"));
    socat.arg(format!("UNIX-CONNECT:{},sndbuf={}", peer.target(), peer.kernel_buffer()));
    Ok(socat)
}

fn haproxy(peer: &Peer<'_>) -> Result<Command> {
    let splice = match peer.contender {
        Contender::Haproxy => "",
        _ if peer.contender.splices_out_of_unix(peer.workload) => "option splice-response",
        _ => "option splice-request",
    };
    let buffer = peer.buffer();
    let kernel_buffer = peer.kernel_buffer();
    let config = peer.write_config(format!(
        "global
            nbthread 1
            maxconn 4000
            tune.bufsize {buffer}
            tune.pipesize {kernel_buffer}
            tune.sndbuf.server {kernel_buffer}
        listen enclave
            mode tcp
            timeout connect 5s
            timeout client 1m
            timeout server 1m
            option tcp-smart-accept
            option tcp-smart-connect
            {splice}
            bind {}
            server raw unix@{}\n",
        peer.address,
        peer.target(),
    ))?;
    let mut haproxy = pinned(CLIENT_CORE, packages::find("haproxy")?);
    haproxy.args(["-db", "-f"]).arg(config);
    Ok(haproxy)
}

fn nginx(peer: &Peer<'_>) -> Result<Command> {
    let config = peer.write_config(format!(
        "load_module {NGINX_STREAM_MODULE};
        daemon off;
        master_process off;
        pid {}/nginx.pid;
        error_log stderr;
        events {{ worker_connections 8192; multi_accept on; }}
        stream {{
            server {{ listen {} backlog=4096; proxy_buffer_size {}; proxy_pass unix:{}; }}
        }}\n",
        peer.dir,
        peer.address,
        peer.buffer(),
        peer.target(),
    ))?;
    let mut nginx = pinned(CLIENT_CORE, packages::find("nginx")?);
    nginx.args(["-e", "stderr", "-c"]).arg(config);
    Ok(nginx)
}
