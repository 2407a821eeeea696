//! Each program does its job as the supervised program, with no proxy variables.

use anyhow::{Result, ensure};
use test_support::client::{pattern, sha256};
use test_support::process::output;

use super::testbed::{EGRESS, OUTER_CORE, Testbed};
use super::{nginx, postgres, telnet};

const DOWNLOAD_SIZE: usize = 20_000_000;

pub(super) fn run(testbed: &Testbed<'_>) -> Result<()> {
    serve(testbed)?;
    testbed.set_manifest(EGRESS)?;
    let _proxy = testbed.proxy(&[])?;
    download(testbed)?;

    telnet::with_server(|| telnet::run_session(&mut testbed.supervised(&telnet::CLIENT)?))?;
    println!("telnet: each of {} lines got its own answer", telnet::LINES);

    let _database = postgres::start(testbed)?;
    let answer = output(&mut testbed.supervised(&postgres::PSQL)?)?;
    ensure!(answer == postgres::ANSWER, "psql printed {answer:?}");
    println!("psql: PostgreSQL's answer is right");
    Ok(())
}

fn serve(testbed: &Testbed<'_>) -> Result<()> {
    let manifest = "ingress: [{listen_port: 8443, forward_to: 80, tls: {self_signed: [a.test]}}]";
    let words = nginx::configure(testbed, "inside", &["80"])?;
    let _stack = testbed.stack(manifest, &words.each_ref().map(String::as_str))?;
    let request = ["request", "--include", "--policy", "policy.yaml", "https://127.0.0.1:8443/"];
    let reply = output(testbed.ours("vestibule-attest")?.args(request).arg("--allow-simulated"))?;
    ensure!(reply.contains("server: nginx") && reply.ends_with(&nginx::page()), "it sent {reply}");
    println!("nginx: its page came over an attested connection");
    Ok(())
}

fn download(testbed: &Testbed<'_>) -> Result<()> {
    let _server = nginx::native(testbed, OUTER_CORE)?;
    let file = pattern(DOWNLOAD_SIZE);
    testbed.write("file", &file)?;
    for scheme in ["http", "https"] {
        let url = format!("{scheme}://files.test/file");
        let curl = ["curl", "-fsS", "--cacert", "cert.pem", "-o", scheme, &url];
        output(&mut testbed.supervised(&curl)?)?;
        let copy = std::fs::read(testbed.file(scheme))?;
        ensure!(copy == file, "{url} gave {} bytes with the hash {}", copy.len(), sha256(&copy));
        println!("curl: {DOWNLOAD_SIZE} bytes came whole over {scheme}");
    }
    Ok(())
}
