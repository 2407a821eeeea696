//! Levels 3 and 4: our images, booted with a real NSM driver. Level 3 has our init on QEMU's
//! `nitro-enclave` machine, and level 4 has AWS's kernel and init.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::process::Command;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use serde_cbor::value::{Value, from_value};
use test_support::process::output;

use super::guest::PASSED;
use super::image::{Image, MANIFEST};
use super::initramfs::Initramfs;
use super::pair::{Pair, Side, WRITE_CAP};
use super::{Lab, self_test, sockets, supervised, transport};

const ROOT_MANIFEST: &str = include_str!("../../../enclaver.yaml");
/// The enclave's own clock began years off. This allows for the time since it served its reply.
const CLOCK_TOLERANCE: Duration = Duration::from_secs(60);

type Map<K> = BTreeMap<K, Value>;

#[derive(Clone, Copy, Debug, ValueEnum)]
pub(super) enum Part {
    /// hello-world serves and attests
    Attestation,
    /// What init and the runtime set up
    Boot,
    /// The supervisor, with settings and --user
    Supervisor,
    /// Abandoned downloads, bursts, splicing and the three paths
    Transport,
    /// An attested stream, and a stalled proxy under a flood of small writes
    Streams,
    /// The transport's socket tests, by way of the parent (level 4)
    Sockets,
    /// `vestibule-loadgen self-test`
    SelfTest,
}

pub(super) fn run(lab: &Lab, parts: &[Part]) -> Result<()> {
    let mut parts = if parts.is_empty() { Part::value_variants() } else { parts }.iter();
    parts.try_for_each(|part| match part {
        Part::Attestation => serve_and_check(lab),
        Part::Boot => run_script(lab),
        Part::Supervisor => supervised::run(lab),
        Part::Transport => transport::check_routes(lab),
        Part::Streams => transport::check_streams(lab),
        Part::SelfTest => self_test::run(lab),
        // Level 1 runs them on this kernel.
        Part::Sockets if lab.aws.is_none() => Ok(()),
        Part::Sockets => sockets::run(lab),
    })
}

/// Boots hello-world, and checks what a client gets through the proxy.
fn serve_and_check(lab: &Lab) -> Result<()> {
    let files = Initramfs::of_enclave(lab, &["hello-world"])?;
    let command = ["--", "hello-world", "--manifest", MANIFEST, "--write-cap", WRITE_CAP];
    let image = Image::build(lab, &files, ROOT_MANIFEST, &command)?;
    let parent = Initramfs::new()?;
    parent.add_built(lab, &["vestibule-proxy", "vestibule-attest"])?;
    parent.add_installed(&["curl"])?;
    parent.add_file("/policy.yaml", &std::fs::read(image.policy())?)?;

    let mut nonce = [0; 32];
    File::open("/dev/urandom")?.read_exact(&mut nonce)?;
    let script = format!("NONCE={}\n{}", hex::encode(nonce), include_str!("nitro_parent.sh"));
    let mut pair = image.boot(lab, parent, &script)?;
    pair.wait_for(Side::Parent, PASSED)?;
    check_document(&pair, &image, &nonce)?;
    check_clock(&pair)
}

/// Looks around inside an enclave, and measures the device there.
fn run_script(lab: &Lab) -> Result<()> {
    let files = Initramfs::of_enclave(lab, &["busybox", "hello-world", "vestibule-loadgen"])?;
    files.add_file("/script", include_bytes!("nitro_enclave.sh"))?;
    let command = ["--", "busybox", "sh", "-e", "/script", "two words"];
    let image = Image::build(lab, &files, ROOT_MANIFEST, &command)?;
    let mut pair = image.boot(lab, Initramfs::new()?, "sleep 3600")?;
    pair.wait_for(Side::Enclave, "the script has ended")?;
    if lab.aws.is_none() {
        pair.wait_for(Side::Enclave, "vestibule-init: the program exited with status 0")?;
    }
    pair.wait_for_stop(Side::Enclave)
}

/// Reads the document with none of our own code, as `docs/reference/attestation-format.md` describes it.
fn check_document(pair: &Pair, image: &Image, nonce: &[u8]) -> Result<()> {
    let (_, _, payload, _): (Value, Value, Value, Value) =
        serde_cbor::from_slice(&pair.evidence("document")?)?;
    let document: Map<String> = serde_cbor::from_slice(bytes(Some(&payload))?)?;
    ensure!(bytes(document.get("nonce"))? == nonce, "the nonce is not ours: {document:?}");

    let statement = bytes(document.get("user_data"))?.strip_prefix(b"vestibule\0");
    let statement: Map<String> = serde_cbor::from_slice(statement.context("no statement")?)?;
    let is_https = statement.get("purpose") == Some(&Value::Text("https".into()));
    let key = key_hash(&pair.evidence("certificate")?)?;
    let is_bound = hex::encode(bytes(statement.get("key"))?) == key;
    ensure!(is_https && is_bound, "curl saw the key {key}, and the document says {statement:?}");

    let pcrs: Map<u8> = from_value(document.get("pcrs").context("no PCRs")?.clone())?;
    for index in [0, 1, 2, 8] {
        let attested = hex::encode(bytes(pcrs.get(&index))?);
        let measured = &image.measurements[format!("PCR{index}")];
        ensure!(*measured == attested, "PCR{index} is {attested}, and `measure` says {measured}");
    }
    println!("the document has our nonce, curl's TLS key, and the PCR0, 1, 2 and 8 of `measure`");
    Ok(())
}

fn bytes(field: Option<&Value>) -> Result<&[u8]> {
    match field {
        Some(Value::Bytes(bytes)) => Ok(bytes),
        other => bail!("the document has {other:?} where bytes should be"),
    }
}

/// The hash of a certificate's SubjectPublicKeyInfo, in hex.
fn key_hash(certificate: &[u8]) -> Result<String> {
    let dir = tempfile::tempdir()?;
    std::fs::write(dir.path().join("certificate"), certificate)?;
    let script = "openssl x509 -in certificate -pubkey -noout -out key.pem
                  openssl pkey -pubin -in key.pem -outform der -out key.der
                  openssl sha256 -r key.der";
    let line = output(Command::new("sh").args(["-ec", script]).current_dir(&dir))?;
    Ok(line.chars().take(64).collect())
}

fn check_clock(pair: &Pair) -> Result<()> {
    let date = String::from_utf8(pair.evidence("reply-date")?)?;
    ensure!(!date.trim().is_empty(), "the enclave's reply had no date");
    let seconds = output(Command::new("date").args(["+%s", "-d", date.trim()]))?.trim().parse()?;
    let error =
        SystemTime::now().duration_since(UNIX_EPOCH)?.abs_diff(Duration::from_secs(seconds));
    ensure!(error < CLOCK_TOLERANCE, "the enclave's clock says {date}");
    println!("the enclave booted years behind, and has the NSM's time: {}", date.trim());
    Ok(())
}
