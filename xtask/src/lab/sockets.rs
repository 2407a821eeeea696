//! The transport's socket tests in an enclave. Linux 4.14 has no VSOCK loopback, so they dial the
//! parent, which dials them back: both ends of each pair are then the enclave's.

use anyhow::Result;

use super::Lab;
use super::image::Image;
use super::initramfs::Initramfs;
use super::pair::{Side, WRITE_CAP};

/// As in the tests' fixture.
const PORTS: std::ops::Range<u32> = 20_000..20_016;

/// The first writes more than the lab can carry at once. For the second, the parent's port is open.
const SKIPPED: [&str; 2] = ["no_write_toward_vsock_exceeds_the_cap", "a_closed_port_is_named"];

pub(super) fn run(lab: &Lab) -> Result<()> {
    let files = Initramfs::of_enclave(lab, &["busybox", "sockets"])?;
    let skipped = SKIPPED.map(|name| format!("--skip {name}")).join(" ");
    let script = format!(
        "busybox --install -s /bin; ip link set lo up; ulimit -n 4096; sleep 5
         VESTIBULE_TEST_VSOCK=3 VESTIBULE_TEST_WRITE_CAP={WRITE_CAP} sockets --color never --test-threads 1 {skipped}"
    );
    files.add_file("/script", script.as_bytes())?;
    let command = ["--", "busybox", "sh", "-e", "/script"];
    let image = Image::build(lab, &files, "{version: v1, name: lab}", &command)?;

    let parent = Initramfs::new()?;
    parent.add_built(lab, &["vestibule-proxy"])?;
    let routes = PORTS.map(|port| format!(" --forward=vsock:3:{port}=vsock:16:{port}"));
    let script =
        format!("vestibule-proxy --write-cap {WRITE_CAP}{} >proxy.out", String::from_iter(routes));
    image.boot(lab, parent, &script)?.wait_for(Side::Enclave, "test result: ok")
}
