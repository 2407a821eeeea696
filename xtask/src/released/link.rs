//! One version's proxy with the other's enclave.

use std::fs;

use anyhow::{Result, ensure};
use test_support::client::{Connection, get, pattern, sha256};
use test_support::process::{Process, output, wait_for};

use super::Version;

const MANIFEST: &str =
    "{version: v1, name: link, ingress: [{listen_port: 8080}, {listen_port: 8443}]}";
/// Many times a stream's window.
const BULK: usize = 16 << 20;

pub(super) fn check(parent: &Version, enclave: &Version) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let dir = folder.path();
    let manifest = dir.join("enclaver.yaml");
    fs::write(&manifest, MANIFEST)?;
    let mut server = enclave.command("hello-world", None, dir)?;
    let mut server =
        Process::start(server.arg("--manifest").arg(&manifest).args(["--plain", "8080"]))?;
    let mut proxy = parent.command("vestibule-proxy", None, dir)?;
    proxy.args(["--bind", "127.0.0.1", "--admin", "127.0.0.1:0", "--manifest"]).arg(&manifest);
    let proxy = Process::start(&mut proxy)?;
    let admin = proxy.tcp("admin")?;
    wait_for("a link", || get(admin, "/readyz").ok().filter(|reply| reply.status == 200))?;

    let url = format!("https://{}/hello-world", proxy.tcp("ingress:8443")?);
    for client in [parent, enclave] {
        for flag in [None, Some("--no-batch")] {
            let reply = output(client.request(dir, &url)?.args(flag))?;
            ensure!(reply == "hello world", "the {} client got {reply:?}", client.name);
        }
    }

    let bulk = pattern(BULK);
    let mut plain = Connection::open(proxy.tcp("ingress:8080")?)?;
    ensure!(plain.get(&format!("/bytes/{BULK}"))?.body == bulk, "a download was changed");
    ensure!(plain.post("/sha256", &bulk)?.text() == sha256(&bulk), "an upload was changed");
    drop(plain);

    output(&mut parent.command("vestibule-proxy", Some("drain"), dir)?)?;
    ensure!(server.wait()?.success(), "the enclave failed to drain: {}", server.log());
    println!(
        "The {} proxy with the {} enclave: both clients attest, {} MiB pass each way, and it drains",
        parent.name,
        enclave.name,
        BULK >> 20
    );
    Ok(())
}
