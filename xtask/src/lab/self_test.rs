//! The self-test for real hardware, with stand-ins for nitro-cli and the allocator.

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::Lab;
use super::guest::PASSED;
use super::image::{Image, MANIFEST};
use super::initramfs::Initramfs;
use super::pair::{Side, WRITE_CAP};
use super::transport::PLAIN_AND_TLS;

pub(super) fn run(lab: &Lab) -> Result<()> {
    let files = Initramfs::of_enclave(lab, &["busybox", "hello-world"])?;
    // The guest outlasts its drain, so that the parent's verdict is heard.
    let script = format!(
        "hello-world --manifest {MANIFEST} --plain 8080 --write-cap {WRITE_CAP}; busybox sleep 3600"
    );
    let image = Image::build(lab, &files, PLAIN_AND_TLS, &["--", "busybox", "sh", "-c", &script])?;
    let parent = Initramfs::new()?;
    parent.add_built(lab, &["vestibule-proxy", "vestibule-loadgen"])?;
    parent.add_file("/test.eif", &std::fs::read(image.file())?)?;
    let mut pair = image.boot(lab, parent, include_str!("self_test_parent.sh"))?;
    pair.wait_for(Side::Parent, PASSED)?;

    let results: Value = serde_json::from_slice(&pair.evidence("results")?)?;
    let checks = results["checks"].as_array().context("the file has no checks")?;
    let failed = Vec::from_iter(checks.iter().filter(|it| it["passed"] != true));
    let lacks_algorithm = |check: &Value| check["detail"].to_string().contains("ES384");
    let is_unsigned =
        matches!(failed[..], [only] if only["name"] == "signature" && lacks_algorithm(only));
    ensure!(is_unsigned && checks.len() == 8, "only the signature should fail: {checks:?}");
    Ok(())
}
