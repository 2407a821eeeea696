//! Three parents and their enclaves behind HAProxy, restarted in turn under attested load, among
//! peers that must get nothing. It runs in simulation, on a network of its own.

mod intruders;
mod member;
mod secrets;
mod tap;

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;
use test_support::namespace;
use test_support::nginx::Nginx;
use test_support::pebble::Pebble;
use test_support::process::{Process, output, wait_for};

use self::member::Member;
use self::tap::Recording;
use crate::cargo::Built;
use crate::packages;

const RESTARTS: usize = 20;
/// Each host is `192.0.2.N`.
const MEMBERS: [u8; 3] = [11, 12, 13];
const SYNC_PORT: u16 = 9444;
pub(crate) const ADMIN_PORT: u16 = 9090;
/// HAProxy checks health ten times in this time.
const NOTICE_TIME: Duration = Duration::from_millis(500);

/// Each enclave gets the state as nitriding's programs do, or makes it if it is told to.
/// Then it runs its arguments.
const PROGRAM: &str = r#"url=http://127.0.0.1:8080/enclave/state
until [ "$(curl -s -o "$STATE" -w '%{http_code}' $url | tee "$STATE.status")" = 200 ]; do
    if [ "$(cat "$STATE.status")" = 410 ]; then openssl rand -hex 32 | curl -sf -T - $url >&2; fi
    sleep 0.1
done
exec "$@""#;

struct Fleet {
    dir: TempDir,
    built: Built,
    nginx: [String; 7],
    recording: Recording,
}

pub(crate) fn run() -> Result<()> {
    packages::require(&[
        ("haproxy", "haproxy"),
        ("pebble", "pebble"),
        ("nginx", "nginx-light"),
        ("curl", "curl"),
        ("openssl", "openssl"),
        ("ip", "iproute2"),
    ])?;
    let built = Built::release()?;
    let peers = MEMBERS.iter().chain(&intruders::HOSTS);
    let peers: String = peers.map(|host| format!("192.0.2.{host} peers.test\n")).collect();
    namespace::enter(&format!("192.0.2.1 fleet.test\n{peers}"))?;
    let dir = tempfile::tempdir()?;
    let fleet =
        Fleet { nginx: configure_nginx(dir.path())?, dir, built, recording: Recording::default() };
    let pebble = Pebble::start(14000, 443, 90 * 86_400)?;
    let _balancer = fleet.configure(&pebble)?;
    println!("Simulated: three parents and enclaves behind HAProxy, with nginx inside");

    let mut members =
        MEMBERS.iter().map(|&host| Member::start(&fleet, host)).collect::<Result<Vec<_>>>()?;
    members[0].create_keys()?;
    members.iter().try_for_each(Member::wait_until_ready)?;
    fs::copy(fleet.file("policy.yaml"), fleet.file("fleet.yaml"))?;
    let certificate =
        wait_for("a certificate", || fleet.certificate().filter(|pem| pem.contains("Pebble")))?;
    let state = members[0].state().context("the first enclave has no state")?;
    let intruders = intruders::start(&fleet)?;

    let start = Instant::now();
    let is_over = AtomicBool::new(false);
    let requests = thread::scope(|scope| {
        let loads = [&["--rate", "200"][..], &["--rate", "50", "--no-keep-alive"]]
            .map(|flags| scope.spawn(|| fleet.load(flags, &is_over)));
        let restarted = (0..RESTARTS).try_for_each(|turn| {
            let member = members.remove(0).restart(&fleet)?;
            ensure!(member.state().as_ref() == Some(&state), "restart {turn} lost the app's state");
            members.push(member);
            thread::sleep(NOTICE_TIME);
            Ok(())
        });
        is_over.store(true, Relaxed);
        let requests = loads.map(|load| load.join().expect("the load's thread has panicked"));
        restarted.and(requests.into_iter().sum::<Result<u64>>())
    })?;
    println!(
        "{RESTARTS} rolling restarts in {:.0?}: {requests} attested requests, none failed",
        start.elapsed()
    );

    ensure!(pebble.issued() == 1, "the CA issued {} certificates", pebble.issued());
    ensure!(fleet.certificate() == Some(certificate), "the certificate has changed");
    let mut caa = Command::new(fleet.built.path("vestibule-attest")?);
    caa.args(["request", "https://fleet.test/attestation/caa", "--allow-simulated", "--policy"])
        .arg(fleet.file("fleet.yaml"));
    print!("The CA issued 1 certificate. Its CAA record: {}", output(&mut caa)?);

    intruders.check()?;
    secrets::check(&fleet.recording, members[0].enclave.id(), state)
}

pub(crate) fn address(host: u8, port: u16) -> SocketAddr {
    ([192, 0, 2, host], port).into()
}

/// The options that put a proxy on `host`.
pub(crate) fn proxy_options(host: u8) -> [String; 3] {
    let admin = address(host, ADMIN_PORT);
    ["--workers=1".into(), format!("--bind={}", admin.ip()), format!("--admin={admin}")]
}

/// A fleet's manifest. `more_sync` continues its `sync` block.
pub(crate) fn manifest(pebble: &Pebble, more_sync: &str) -> String {
    format!(
        "version: v1\nname: fleet\nnitriding: {{}}\n\
        ingress: [{{listen_port: 443, tls: {{acme: [fleet.test]}}}}]\n\
        egress: {{allow: ['peers.test:{SYNC_PORT}', 'localhost:14000', 'host:14000']}}\n\
        sync: {{listen_port: {SYNC_PORT}, peers: [peers.test]{more_sync}}}\n{}",
        pebble.manifest_block()
    )
}

/// An enclave's program that says `hello` on port 443. Returns its command line, which is measured,
/// and so must be the same for every peer.
pub(crate) fn configure_nginx(folder: &Path) -> Result<[String; 7]> {
    let nginx = Nginx { server: "listen 443; return 200 hello;", ..Nginx::default() };
    Ok(nginx.configure(folder, "nginx")?)
}

impl Fleet {
    fn file(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// Writes the programs' files, and starts HAProxy.
    fn configure(&self, pebble: &Pebble) -> Result<Process> {
        fs::write(self.file("enclaver.yaml"), manifest(pebble, ""))?;

        let servers = MEMBERS.map(|host| {
            format!("  server s{host} 192.0.2.{host}:443 check port {ADMIN_PORT} inter 50ms rise 1 fall 1\n")
        });
        // With no retries, so that it hides no failure.
        let haproxy = format!(
            "listen fleet\n  mode tcp\n  bind 192.0.2.1:443\n  retries 0\n  option httpchk GET /readyz\n  \
            timeout connect 5s\n  timeout check 5s\n  timeout client 60s\n  timeout server 60s\n{}",
            servers.concat()
        );
        fs::write(self.file("haproxy.cfg"), haproxy)?;
        let mut balancer = Command::new(packages::find("haproxy")?);
        Process::spawn(balancer.args(["-db", "-f"]).arg(self.file("haproxy.cfg")))
    }

    /// The issuer and the serial number that openssl sees.
    fn certificate(&self) -> Option<String> {
        let show = "openssl s_client -connect fleet.test:443 </dev/null | openssl x509 -noout -issuer -serial";
        output(Command::new("sh").args(["-c", show])).ok()
    }

    /// Returns how many requests were made. The generator fails if any of them does.
    fn load(&self, flags: &[&str], is_over: &AtomicBool) -> Result<u64> {
        let mut requests = 0;
        let results = tempfile::NamedTempFile::new()?;
        let mut load = Command::new(self.built.path("vestibule-loadgen")?);
        load.args(["http", "https://fleet.test/", "-c", "8", "-d", "5s", "--expect-body", "hello"]);
        load.args(["--allow-simulated", "--policy"]).arg(self.file("fleet.yaml"));
        load.args(flags).arg("--json").arg(results.path());
        while !is_over.load(Relaxed) {
            output(&mut load)?;
            let run: serde_json::Value = serde_json::from_slice(&fs::read(results.path())?)?;
            ensure!(run["errors"] == 0, "requests failed: {run}");
            requests += run["requests"].as_u64().context("there is no count of requests")?;
        }
        Ok(requests)
    }
}
