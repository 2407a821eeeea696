//! busybox under the supervisor, as `vestibule-image --supervise` builds it.

use anyhow::Result;

use super::Lab;
use super::guest::PASSED;
use super::image::Image;
use super::initramfs::Initramfs;
use super::pair::{Side, WRITE_CAP};

const MANIFEST: &str = "version: v1
name: supervised
ingress:
  - {listen_port: 8080, tls: passthrough}
  - {listen_port: 8443, forward_to: 8081, tls: {self_signed: [localhost]}}
egress: {allow: ['host:8000'], proxy_port: 10000}
logs: {forward: true}
settings: [GREETING]
";
const SETTINGS: &str = "GREETING='two words'";

/// The enclave fetches a file by both kinds of egress, and the parent gets it on both ingresses.
pub(super) fn run(lab: &Lab) -> Result<()> {
    let files = Initramfs::of_enclave(lab, &["busybox", "vestibule-loadgen"])?;
    files.add_file("/script", include_bytes!("supervised_enclave.sh"))?;
    files.add_file("/run/kept", b"from the image")?;
    let supervisor = format!("--supervise={}", lab.enclave_program("vestibule-init")?.display());
    let cap = format!("--supervisor-option=--write-cap={WRITE_CAP}");
    let user = "--supervisor-option=--user=1000:1000,60";
    let arguments = [&supervisor, &cap, user, "--", "busybox", "sh", "-e", "/script"];
    let image = Image::build(lab, &files, MANIFEST, &arguments)?;

    let parent = Initramfs::new()?;
    parent.add_built(lab, &["vestibule-proxy"])?;
    parent.add_installed(&["curl"])?;
    parent.add_file("/enclaver.yaml", MANIFEST.as_bytes())?;
    parent.add_file("/lab.env", SETTINGS.as_bytes())?;
    let pcr16 = image.pcr16(lab, SETTINGS)?;
    let script = format!("PCR16={pcr16}\n{}", include_str!("supervised_parent.sh"));
    let mut pair = image.boot(lab, parent, &script)?;
    pair.wait_for(Side::Parent, PASSED)?;
    pair.wait_for_stop(Side::Enclave)
}
