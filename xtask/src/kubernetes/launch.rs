//! `vestibule-proxy run`, with the Deployment's arguments, simulated enclaves and a
//! stand-in for nitro-cli. Addresses are on loopback, and the notice is short.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use rustix::process::kill_process;
use tempfile::TempDir;
use test_support::client::{self, Connection};
use test_support::parent::{self, NitroCli};
use test_support::process::{Process, Signal, output, wait_for};
use vestibule_manifest::Manifest;

use super::free_ports;
use super::wiring::Objects;

pub(super) fn check(programs: &Path, objects: &Objects, manifest: &Manifest) -> Result<()> {
    let fleet = Fleet::new(programs, objects, manifest)?;
    let mut first = fleet.launch(0, &[])?;
    let mut second = fleet.launch(1, &[])?;
    for pod in [&first, &second] {
        pod.wait_for("a link", || pod.ready_links())?;
        ensure!(pod.status("/healthz") == Some(200), "a pod without keys would be restarted");
        ensure!(pod.status("/readyz") == Some(503), "a pod is ready without keys");
    }
    let mut create = Command::new(programs.join("vestibule-proxy"));
    output(create.args(["create-keys", "--cid", "16", "--simulate"]).arg(fleet.dir.path()))?;
    first.wait_until("/readyz", 200)?;
    second.wait_until("/readyz", 200)?;
    println!("simulated: two pods wait for keys, and create-keys in one makes both ready");

    shut_down(&mut first)?;
    println!("simulated: SIGTERM fails /readyz, serves on, and lets an open request finish");

    // No peer is left, so only the same enclave can be ready again.
    let proxy = parent::proxy_of(&second.run)?;
    kill_process(proxy, Signal::KILL)?;
    second
        .wait_for("a new proxy", || parent::proxy_of(&second.run).ok().filter(|&it| it != proxy))?;
    second.wait_until("/readyz", 200)?;
    println!("simulated: a dead proxy is replaced, and the enclave keeps the keys");

    kill_process(second.nitro_cli.enclave().context("no enclave runs")?, Signal::KILL)?;
    second.expect_exit(1)?;
    fleet.launch(0, &["--no-such-option"])?.expect_exit(2)?;
    println!("simulated: a dead enclave ends the container, and so do unusable arguments");
    Ok(())
}

fn shut_down(pod: &mut Pod) -> Result<()> {
    pod.run.signal(Signal::TERM)?;
    pod.wait_until("/readyz", 503)?;
    let mut late = Connection::open(pod.ingress)?;
    ensure!(late.get("/hello-world")?.status == 200, "a client was refused during the notice");
    late.send("POST /sha256 HTTP/1.1\r\nhost: test\r\ncontent-length: 4\r\n\r\nla")?;
    pod.wait_for("the drain", || (pod.ready_links().unwrap_or(0) == 0).then_some(()))?;
    let reply = late.send("te").and_then(|()| late.reply()).context("the drain cut a request")?;
    ensure!(reply.text().contains(&client::sha256(b"late")), "the last reply is {reply:?}");
    drop(late);
    pod.expect_exit(0)
}

/// What the pods share: an allocator, a simulation and a manifest whose peers are on loopback.
struct Fleet<'a> {
    programs: &'a Path,
    objects: &'a Objects,
    dir: TempDir,
    manifest: String,
    ingress_port: u16,
    sync_port: u16,
    /// Each pod's ports for ingress, sync and admin.
    published: [[u16; 3]; 2],
}

impl<'a> Fleet<'a> {
    fn new(programs: &'a Path, objects: &'a Objects, manifest: &Manifest) -> Result<Self> {
        let dir = tempfile::tempdir()?;
        parent::allocate(dir.path(), 512, "1,3")?;
        let [a, b, c, d, e, f] = free_ports()?;
        let sync = manifest.sync().context("enclaver.yaml has no `sync` block")?;
        let sync_port = sync.listen_port;
        let ingress_port = manifest.ingress()[0].listen_port;
        let manifest = format!(
            "{{version: v1, name: pod, ingress: [{{listen_port: {ingress_port}}}],
               sync: {{listen_port: {sync_port}, peers: ['127.0.0.1:{b}', '127.0.0.1:{e}']}},
               egress: {{allow: ['127.0.0.1:{b}', '127.0.0.1:{e}']}}}}"
        );
        let published = [[a, b, c], [d, e, f]];
        Ok(Self { programs, objects, dir, manifest, ingress_port, sync_port, published })
    }

    fn launch(&self, index: usize, more: &[&str]) -> Result<Pod> {
        let dir = tempfile::tempdir()?;
        let cid = 16 + index;
        fs::write(dir.path().join("enclaver.yaml"), &self.manifest)?;
        let [ingress, sync, admin] =
            self.published[index].map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port)));

        parent::build_image(&mut Command::new(self.programs.join("vestibule-image")), dir.path())?;
        let mut enclave = Command::new(self.programs.join("hello-world"));
        enclave
            .args(["--workers=1", "--manifest=enclaver.yaml", "--simulate"])
            .arg(self.dir.path());
        let nitro_cli =
            NitroCli::new(dir.path(), enclave.arg(format!("--plain={}", self.ingress_port)))?;

        let mut run = Command::new(self.programs.join("vestibule-proxy"));
        run.args(["run", "enclave.eif", "--drain-delay=3s", "--simulated-parent"])
            .arg(self.dir.path());
        let is_replaced =
            |arg: &&str| arg.starts_with("--admin=") || arg.starts_with("--drain-delay=");
        let args = self.objects.args().filter(|arg| !is_replaced(arg));
        run.args(args.map(|arg| arg.replace("$(ENCLAVE_MEMORY_MIB)", "512"))).args(more);
        run.args([format!("--admin={admin}"), format!("--cid={cid}")]);
        run.arg(format!("--publish={}:{}", ingress.port(), self.ingress_port));
        run.arg(format!("--publish={}:{}", sync.port(), self.sync_port));
        let run = Process::spawn(run.arg("--nitro-cli").arg(nitro_cli.path()).current_dir(&dir))?;
        Ok(Pod { run, nitro_cli, _dir: dir, cid, ingress, admin })
    }
}

/// `run` and all that it started, which end together as a container's processes do.
struct Pod {
    run: Process,
    nitro_cli: NitroCli,
    _dir: TempDir,
    cid: usize,
    ingress: SocketAddr,
    admin: SocketAddr,
}

impl Pod {
    fn status(&self, path: &str) -> Option<u16> {
        client::get(self.admin, path).ok().map(|reply| reply.status)
    }

    /// `None` while the proxy has no link at all.
    fn ready_links(&self) -> Option<u64> {
        client::metric(self.admin, &format!("links_ready{{cid=\"{}\"}}", self.cid))
    }

    fn wait_until(&self, path: &str, status: u16) -> Result<()> {
        let look = || (self.status(path) == Some(status)).then_some(());
        self.wait_for(&format!("{status} from {path}"), look)
    }

    fn wait_for<T>(&self, what: &str, look: impl FnMut() -> Option<T>) -> Result<T> {
        wait_for(what, look).with_context(|| self.run.log())
    }

    fn expect_exit(&mut self, code: i32) -> Result<()> {
        let status = self.run.wait().with_context(|| self.run.log())?;
        ensure!(status.code() == Some(code), "{status}, not {code}:\n{}", self.run.log());
        ensure!(self.nitro_cli.enclave().is_none(), "the enclave has outlived its container");
        ensure!(self.status("/healthz").is_none(), "the proxy has outlived its container");
        Ok(())
    }
}
