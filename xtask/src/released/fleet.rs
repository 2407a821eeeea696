//! A released fleet hands its certificate, its ACME account and its state to the new code, while a
//! hostile parent tries to roll the state back. Each enclave has the other version's proxy.

use std::fs;
use std::net::Ipv4Addr;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use test_support::client::{Connection, Reply, get};
use test_support::namespace::on_network_of;
use test_support::pebble::Pebble;
use test_support::process::{Process, output, wait_for};

use super::{SIGNER, Version};
use crate::fleet::{ADMIN_PORT, address, configure_nginx, manifest, proxy_options};

/// Each parent is `192.0.2.N`.
const HOSTS: [u8; 4] = [11, 12, 13, 14];
const STATE: &str = "/enclave/state";

/// The lines for `/etc/hosts`. The CA reaches the first parent.
pub(super) fn hosts() -> String {
    let peers = HOSTS.map(|host| format!("192.0.2.{host} peers.test\n")).concat();
    format!("192.0.2.{} fleet.test\n{peers}", HOSTS[0])
}

pub(super) fn check(released: &Version, new: &Version) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let dir = folder.path();
    let pebble = Pebble::start(14000, 443, 90 * 86_400)?;
    for Version { name, number, .. } in [released, new] {
        let upgrades =
            format!(", upgrades: {{signer: {}, version: {number}}}", hex::encode(SIGNER));
        fs::write(dir.join(format!("{name}.yaml")), manifest(&pebble, &upgrades))?;
    }

    let first = Member::start(dir, HOSTS[0], released, new)?;
    first.create_keys()?;
    first.wait_until_ready()?;
    let certificate =
        wait_for("a certificate", || first.certificate().ok().filter(|it| it.contains("Pebble")))?;
    let account = first.account()?;
    first.put("old", None)?;
    let mut stale = Member::start(dir, HOSTS[1], released, new)?;
    stale.wait_for_state("old")?;
    stale.cut_off();
    first.put("new", None)?;

    let upgraded = Member::start(dir, HOSTS[2], new, released)?;
    upgraded.wait_for_state("new")?;
    drop(first);

    // This write has the latest time, so a released enclave would take it.
    stale.put("old, changed", None)?;
    stale.connect()?;
    let met = wait_for("the stale enclave's write", || {
        let reply = upgraded.get(STATE).ok()?;
        (reply.text() != "new" || reply.header("vestibule-conflicts") == Some("1")).then_some(reply)
    })?;
    ensure!(met.text() == "new", "the state was rolled back to {:?}", met.text());
    println!("A cut-off released enclave's later write is a conflict, and replaces nothing");

    let conflicts = upgraded.get("/enclave/state/conflicts")?;
    upgraded.put("settled", Some(conflicts.header("etag").context("there is no ETag")?))?;
    drop(stale);
    let last = Member::start(dir, HOSTS[3], new, released)?;
    last.wait_for_state("settled")?;
    drop(upgraded);

    last.wait_until_ready()?;
    ensure!(last.get(STATE)?.header("vestibule-conflicts") == Some("0"), "a conflict remains");
    ensure!(last.certificate()? == certificate, "the certificate has changed");
    ensure!(last.account()? == account, "the ACME account has changed");
    ensure!(pebble.issued() == 1, "the CA issued {} certificates", pebble.issued());
    println!("The new code has the released fleet's key, certificate, CAA record and state");
    Ok(())
}

/// One enclave, and its parent's proxy unless that has cut it off.
struct Member<'a> {
    dir: &'a Path,
    host: u8,
    image: &'a Version,
    parent: &'a Version,
    enclave: Process,
    proxy: Option<Process>,
}

impl<'a> Member<'a> {
    fn start(dir: &'a Path, host: u8, image: &'a Version, parent: &'a Version) -> Result<Self> {
        let mut init = image.command("vestibule-init", None, dir)?;
        init.arg("--manifest").arg(dir.join(format!("{}.yaml", image.name)));
        init.args(["--cid", &host.to_string(), "--workers", "1", "--"]);
        init.args(configure_nginx(dir)?);
        let enclave = Process::spawn(&mut init)?;
        let mut member = Self { dir, host, image, parent, enclave, proxy: None };
        member.connect()?;
        Ok(member)
    }

    fn proxy_command(&self, subcommand: Option<&str>) -> Result<Command> {
        let mut command = self.parent.command("vestibule-proxy", subcommand, self.dir)?;
        command.args(["--cid", &self.host.to_string()]);
        Ok(command)
    }

    fn connect(&mut self) -> Result<()> {
        let mut command = self.proxy_command(None)?;
        command.arg("--manifest").arg(self.dir.join(format!("{}.yaml", self.image.name)));
        command.args(proxy_options(self.host));
        let proxy = self.proxy.insert(Process::start(&mut command)?);
        // From then on the enclave has a network of its own, too.
        wait_for("a link", || proxy.log().contains("linked").then_some(())).context(self.logs())
    }

    fn cut_off(&mut self) {
        self.proxy = None;
    }

    fn create_keys(&self) -> Result<()> {
        output(&mut self.proxy_command(Some("create-keys"))?).map(drop)
    }

    fn wait_until_ready(&self) -> Result<()> {
        let admin = address(self.host, ADMIN_PORT);
        let is_ready = || get(admin, "/readyz").is_ok_and(|it| it.status == 200);
        wait_for("a member to be ready", || is_ready().then_some(())).with_context(|| self.logs())
    }

    fn wait_for_state(&self, state: &str) -> Result<()> {
        let has_it = || self.get(STATE).is_ok_and(|reply| reply.text() == state);
        wait_for(&format!("the state {state:?}"), || has_it().then_some(()))
            .with_context(|| self.logs())
    }

    /// The issuer and the fingerprint that openssl sees, in a handshake that needs the key.
    fn certificate(&self) -> Result<String> {
        let show = format!(
            "openssl s_client -connect {} </dev/null | openssl x509 -noout -issuer -fingerprint",
            address(self.host, 443)
        );
        output(Command::new("sh").args(["-c", &show]))
    }

    /// The CAA record, which names the account, over an attested connection.
    fn account(&self) -> Result<String> {
        let url = format!("https://{}/attestation/caa", address(self.host, 443));
        output(&mut self.parent.request(self.dir, &url)?)
    }

    /// A connection to nitriding's routes, as the supervised program would open it.
    fn loopback(&self) -> Result<Connection> {
        let open = || Connection::open((Ipv4Addr::LOCALHOST, 8080).into());
        Ok(on_network_of(self.enclave.id(), open)??)
    }

    fn get(&self, path: &str) -> Result<Reply> {
        Ok(self.loopback()?.get(path)?)
    }

    fn put(&self, state: &str, if_match: Option<&str>) -> Result<()> {
        let reply = self.loopback()?.put(STATE, if_match, state)?;
        ensure!(reply.status == 200, "the state {state:?} was refused: {}", reply.text());
        Ok(())
    }

    fn logs(&self) -> String {
        let proxy = self.proxy.as_ref().map(Process::log).unwrap_or_default();
        format!("{proxy}\n{}", self.enclave.log())
    }
}
