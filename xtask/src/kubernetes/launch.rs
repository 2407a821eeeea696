//! The launch script, with the Deployment's arguments and variables, the real proxy, simulated
//! enclaves and a stand-in for nitro-cli. Addresses are on loopback, and the notice is short.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, kill_process, kill_process_group, test_kill_process};
use tempfile::TempDir;
use test_support::client::{self, Connection};
use test_support::process::{Process, Signal, output, wait_for};
use vestibule_manifest::Manifest;

use super::wiring::Objects;
use super::{free_ports, source};
use crate::cargo::workspace;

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
    let proxy = second.pid("proxy")?;
    kill_process(proxy, Signal::KILL)?;
    second.wait_for("a new proxy", || second.pid("proxy").ok().filter(|&pid| pid != proxy))?;
    second.wait_until("/readyz", 200)?;
    println!("simulated: a dead proxy is replaced, and the enclave keeps the keys");

    kill_process(second.pid("enclave")?, Signal::KILL)?;
    second.expect_exit(1)?;
    fleet.launch(0, &["--no-such-option"])?.expect_exit(2)?;
    println!("simulated: a dead enclave ends the container, and so do unusable arguments");
    Ok(())
}

fn shut_down(pod: &mut Pod) -> Result<()> {
    pod.script.signal(Signal::TERM)?;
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

/// What the pods share: the stand-ins, a simulation and a manifest whose peers are on loopback.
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
        for program in ["nitro-cli", "vestibule-proxy"] {
            let stand_in = workspace().join(format!("xtask/src/kubernetes/{program}.sh"));
            symlink(stand_in, dir.path().join(program))?;
        }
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

        let mut script = Command::new(source().join("launch.sh"));
        script.args(self.objects.args().filter(|arg| !arg.starts_with("--admin="))).args(more);
        script.arg(format!("--admin={admin}"));
        script.arg(format!("--publish={}:{}", ingress.port(), self.ingress_port));
        script.arg(format!("--publish={}:{}", sync.port(), self.sync_port));
        script.envs(self.objects.variables());
        script.env("ENCLAVE_CID", cid.to_string()).env("NOTICE_SECONDS", "3");
        script.env("PATH", format!("{}:{}", self.dir.path().display(), std::env::var("PATH")?));
        script.env("PROGRAMS", self.programs).env("SIMULATION", self.dir.path());
        script.env("INGRESS", self.ingress_port.to_string());
        let script = Process::spawn(script.current_dir(&dir).process_group(0))?;
        Ok(Pod { script, dir, cid, ingress, admin })
    }
}

/// The script and all that it started, which end together as a container's processes do.
struct Pod {
    script: Process,
    dir: TempDir,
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

    fn pid(&self, name: &str) -> Result<Pid> {
        let text = fs::read_to_string(self.dir.path().join(format!("{name}.pid")))?;
        Pid::from_raw(text.trim().parse()?).context("no process has the id 0")
    }

    fn wait_until(&self, path: &str, status: u16) -> Result<()> {
        let look = || (self.status(path) == Some(status)).then_some(());
        self.wait_for(&format!("{status} from {path}"), look)
    }

    fn wait_for<T>(&self, what: &str, look: impl FnMut() -> Option<T>) -> Result<T> {
        wait_for(what, look).with_context(|| self.script.log())
    }

    fn expect_exit(&mut self, code: i32) -> Result<()> {
        let status = self.script.wait().with_context(|| self.script.log())?;
        ensure!(status.code() == Some(code), "{status}, not {code}:\n{}", self.script.log());
        for name in ["enclave", "proxy"] {
            let pid = self.pid(name)?;
            self.wait_for(&format!("the {name} to end"), || test_kill_process(pid).err())?;
        }
        Ok(())
    }
}

impl Drop for Pod {
    fn drop(&mut self) {
        if let Some(group) = Pid::from_raw(self.script.id().cast_signed()) {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}
