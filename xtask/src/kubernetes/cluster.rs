//! A control plane on loopback: etcd, the API server and a few controllers. It has no nodes.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tempfile::TempDir;
use test_support::process::{Process, output, wait_for};

use super::free_ports;
use crate::cache::cache;
use crate::packages;

const PROGRAMS: [&str; 4] = ["etcd", "kube-apiserver", "kube-controller-manager", "kubectl"];
const CONDA_PACKAGES: [&str; 3] = ["etcd", "kubernetes-client", "kubernetes-server"];

pub(super) struct Cluster {
    /// The latest first, which is the order in which they stop.
    servers: Vec<Process>,
    /// Where the programs are, unless on `PATH`.
    bin: PathBuf,
    dir: TempDir,
}

impl Cluster {
    pub(super) fn start() -> Result<Self> {
        let mut cluster = Self { servers: Vec::new(), bin: install()?, dir: tempfile::tempdir()? };
        let [client_port, peer_port, port] = free_ports()?;
        cluster.write_credentials(port)?;

        let [clients, peers] = [client_port, peer_port].map(|p| format!("http://127.0.0.1:{p}"));
        cluster.serve(&format!(
            "etcd --data-dir=etcd --listen-client-urls={clients} --advertise-client-urls={clients}
             --listen-peer-urls={peers} --initial-advertise-peer-urls={peers}
             --initial-cluster=default={peers}"
        ))?;
        cluster.serve(&format!(
            "kube-apiserver --etcd-servers={clients} --bind-address=127.0.0.1 --secure-port={port}
             --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --cert-dir=.
             --token-auth-file=tokens --authorization-mode=RBAC --service-account-issuer=lab
             --service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key
             --service-cluster-ip-range=10.0.0.0/24"
        ))?;
        let is_ready = || cluster.kubectl(&["get", "--raw=/readyz"]).ok();
        cluster.wait_for("the API server", is_ready)?;
        cluster.serve(
            "kube-controller-manager --kubeconfig=kubeconfig --secure-port=0 --leader-elect=false
             --controllers=deployment,replicaset,disruption,serviceaccount",
        )?;
        Ok(cluster)
    }

    fn write_credentials(&self, port: u16) -> Result<()> {
        let openssl = |args: &[&str]| output(Command::new("openssl").args(args));
        let token = openssl(&["rand", "-hex", "16"])?.trim().to_owned();
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "lab",
            "contexts": [{"name": "lab", "context": {
                "cluster": "lab", "user": "lab", "namespace": "vestibule",
            }}],
            "clusters": [{"name": "lab", "cluster": {
                "server": format!("https://127.0.0.1:{port}"),
                "certificate-authority": "apiserver.crt",
            }}],
            "users": [{"name": "lab", "user": {"token": token}}],
        });
        self.write("kubeconfig", &config.to_string())?;
        self.write("tokens", &format!("{token},lab,lab,system:masters\n"))?;
        self.write("accounts.key", &openssl(&["genrsa", "2048"])?)
    }

    fn write(&self, name: &str, text: &str) -> Result<()> {
        Ok(fs::write(self.dir.path().join(name), text)?)
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(self.bin.join(program));
        command.current_dir(&self.dir);
        command
    }

    fn serve(&mut self, line: &str) -> Result<()> {
        let words: Vec<_> = line.split_whitespace().collect();
        self.servers.insert(0, Process::spawn(self.command(words[0]).args(&words[1..]))?);
        Ok(())
    }

    /// Names this cluster's configuration, so that kubectl can never reach the user's cluster.
    pub(super) fn kubectl(&self, args: &[&str]) -> Result<String> {
        let own = ["--kubeconfig=kubeconfig", "--cache-dir=cache", "--warnings-as-errors"];
        output(self.command("kubectl").args(own).args(args))
    }

    pub(super) fn json(&self, args: &[&str]) -> Result<Value> {
        Ok(serde_json::from_str(&self.kubectl(&[args, &["--output=json"]].concat())?)?)
    }

    /// Returns the objects as the server has completed them.
    pub(super) fn apply(&self, yaml: &str, more: &[&str]) -> Result<Value> {
        self.write("apply.yaml", yaml)?;
        let apply = ["apply", "--server-side", "--validate=strict", "--filename=apply.yaml"];
        self.json(&[&apply, more].concat())
    }

    pub(super) fn post(&self, path: &str, body: &Value) -> Result<String> {
        self.write("post.json", &body.to_string())?;
        self.kubectl(&["create", "--raw", path, "--filename=post.json"])
    }

    pub(super) fn version(&self) -> Result<String> {
        Ok(output(self.command("kube-apiserver").arg("--version"))?.trim().to_owned())
    }

    /// Each look starts a kubectl, so they are spaced out.
    pub(super) fn wait_for<T>(&self, what: &str, look: impl Fn() -> Option<T>) -> Result<T> {
        let pause = || std::thread::sleep(std::time::Duration::from_millis(300));
        let found = wait_for(what, || {
            pause();
            look()
        });
        found.with_context(|| self.servers.iter().map(Process::log).collect::<String>())
    }
}

fn install() -> Result<PathBuf> {
    if PROGRAMS.iter().all(|program| packages::find(program).is_ok()) {
        return Ok(PathBuf::new());
    }
    let prefix = cache()?.join("kubernetes");
    let bin = prefix.join("bin");
    if !PROGRAMS.iter().all(|program| bin.join(program).exists()) {
        eprintln!("installing Kubernetes into {}", prefix.display());
        let mut micromamba = Command::new("micromamba");
        micromamba.args(["create", "--yes", "--override-channels", "--channel=conda-forge"]);
        output(micromamba.arg("--prefix").arg(prefix).args(CONDA_PACKAGES)).with_context(|| {
            format!(
                "put {} on PATH, or install micromamba, which gets them from conda-forge ({})",
                PROGRAMS.join(", "),
                CONDA_PACKAGES.join(", ")
            )
        })?;
    }
    Ok(bin)
}
