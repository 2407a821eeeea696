//! What the kernels' VSOCK drivers do to links and raw routes, between a parent and a booted image.

use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Result, ensure};

use super::Lab;
use super::guest::PASSED;
use super::image::{Image, MANIFEST};
use super::initramfs::Initramfs;
use super::pair::{Side, WRITE_CAP};

pub(super) const PLAIN_AND_TLS: &str = include_str!("../../../deploy/self-test.yaml");
const SUPERVISED: &str = "version: v1
name: streams
ingress:
  - {listen_port: 8080, tls: passthrough}
  - {listen_port: 8081, tls: passthrough}
  - {listen_port: 8082, tls: passthrough}
  - {listen_port: 8443, forward_to: 8090, tls: {self_signed: [localhost]}}
";

pub(super) fn check_routes(lab: &Lab) -> Result<()> {
    let files = Initramfs::of_enclave(lab, &["hello-world"])?;
    let command =
        format!("-- hello-world --manifest {MANIFEST} --plain 8080 --write-cap {WRITE_CAP}");
    let image = Image::build(lab, &files, PLAIN_AND_TLS, &Vec::from_iter(command.split(' ')))?;
    let parent = parent(lab, PLAIN_AND_TLS, &["hello-world", "vestibule-loadgen"])?;
    let mut pair = image.boot(lab, parent, include_str!("routes_parent.sh"))?;
    pair.wait_for(Side::Parent, PASSED)?;
    let warning = pair.lines(Side::Enclave).find(|line| line.contains("WARN"));
    ensure!(warning.is_none(), "proxies only came and went, and the enclave logged {warning:?}");
    Ok(())
}

/// QEMU's NSM does not sign, so a client could not accept its streams. This enclave has a simulated one.
pub(super) fn check_streams(lab: &Lab) -> Result<()> {
    let files = Initramfs::of_enclave(lab, &["busybox", "vestibule-init"])?;
    files.add_file("/script", include_bytes!("streams_enclave.sh"))?;
    let now = format!("--env=NOW={}", SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs());
    let cap = format!("--env=WRITE_CAP={WRITE_CAP}");
    let image = Image::build(
        lab,
        &files,
        SUPERVISED,
        &[&now, &cap, "--", "busybox", "sh", "-e", "/script"],
    )?;
    let parent = parent(lab, SUPERVISED, &["vestibule-attest"])?;
    image.boot(lab, parent, include_str!("streams_parent.sh"))?.wait_for(Side::Parent, PASSED)
}

fn parent(lab: &Lab, manifest: &str, programs: &[&str]) -> Result<Initramfs> {
    let parent = Initramfs::new()?;
    parent.add_built(lab, &[&["vestibule-proxy"], programs].concat())?;
    parent.add_installed(&["curl"])?;
    parent.add_file("/enclaver.yaml", manifest.as_bytes())?;
    parent.add_file("/proxies.sh", include_bytes!("proxies.sh"))?;
    Ok(parent)
}
