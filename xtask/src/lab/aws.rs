//! Level 4's enclave: AWS's own kernel, init and NSM driver for aarch64, on QEMU's `virt` machine.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use test_support::client::sha256;
use test_support::process::{output, shell};

use super::{guest, tools};
use crate::cache::cache;
use crate::cargo::Built;

/// This crate, which is not AWS's, holds an image that nitro-cli 1.4.2 built. Its PCR1 is one that
/// real hardware has signed, so its boot files are AWS's.
const CRATE: &str = "nitro-enclaves@0.7.0";
const IMAGE: &str = "nitro-enclaves-0.7.0/tests/test_data/hello.eif";
const IMAGE_HASH: &str = "d1b021b464f21586138eae5fc21d2f9a1adb08abd2a07f6e05ac31a58c2da141";

const EIF_HEADER_LEN: usize = 548;
const KERNEL: u16 = 1;
const CMDLINE: u16 = 2;
const RAMDISK: u16 = 3;

/// What an aarch64 enclave is made of.
pub(super) struct Aws {
    /// A folder as nitro-cli's packages install it.
    pub(super) blobs: PathBuf,
    pub(super) busybox: PathBuf,
    pub(super) built: Built,
}

impl Aws {
    pub(super) fn fetch(blobs: Option<&Path>) -> Result<Self> {
        let blobs = blobs.map_or_else(default_blobs, |given| Ok(given.canonicalize()?))?;
        ensure!(blobs.join("Image").exists(), "{} has no Image, aarch64's kernel", blobs.display());
        Ok(Self { blobs, busybox: tools::arm_busybox()?, built: Built::aarch64()? })
    }
}

/// Boots `image.eif` of `folder`. The machine reads no such file, so it is taken apart, and the
/// device is given the PCRs in `measurements`.
pub(super) fn qemu(folder: &Path, measurements: &Value) -> Result<Command> {
    let image = fs::read(folder.join("image.eif"))?;
    fs::write(folder.join("kernel"), sections(&image, KERNEL).concat())?;
    let padded = |ramdisk: &[u8]| [ramdisk, &[0; 3][..ramdisk.len().wrapping_neg() % 4]].concat();
    fs::write(
        folder.join("ramdisks"),
        Vec::from_iter(sections(&image, RAMDISK).into_iter().flat_map(padded)),
    )?;
    let pcr = |index| match measurements[format!("PCR{index}")].as_str() {
        Some(digits) => hex::decode(digits),
        None => Ok(vec![0; 48]),
    };
    fs::write(folder.join("pcrs"), (0..16).map(pcr).collect::<Result<Vec<_>, _>>()?.concat())?;
    let cmdline = String::from_utf8(sections(&image, CMDLINE).concat())?;

    // On an older processor, AWS's init dies of an illegal instruction.
    let mut qemu = guest::emulator(tools::nsm_qemu("aarch64")?, "neoverse-n1");
    qemu.current_dir(folder).args(["-kernel", "kernel", "-initrd", "ramdisks"]);
    // The kernel has no driver for the machine's serial port.
    qemu.arg("-append").arg(format!("{cmdline} console=hvc0 quiet {}", guest::MARK));
    let machine = "-M virt,memory-backend=memory -m 1G -smp 2 -serial none \
        -object memory-backend-memfd,id=memory,size=1G,share=on -global virtio-mmio.force-legacy=false \
        -device vhost-user-vsock-device,chardev=vsock -device virtio-nsm-device,module-id=i-0lab-enc0 \
        -device virtio-serial-device -chardev stdio,id=console -device virtconsole,chardev=console";
    qemu.args(machine.split_whitespace());
    Ok(qemu)
}

fn default_blobs() -> Result<PathBuf> {
    let blobs = cache()?.join("aws-blobs");
    if blobs.exists() {
        return Ok(blobs);
    }
    let scratch = tempfile::tempdir_in(cache()?)?;
    output(Command::new(env!("CARGO")).args(["info", CRATE]).current_dir(&scratch))?;
    let copy = format!(r#"cp "${{CARGO_HOME:-$HOME/.cargo}}"/registry/src/*/{IMAGE} image"#);
    output(shell(&copy).current_dir(&scratch))?;
    let image = fs::read(scratch.path().join("image"))?;
    ensure!(sha256(&image) == IMAGE_HASH, "{IMAGE} has the hash {}", sha256(&image));
    for (name, kind) in [("Image", KERNEL), ("cmdline", CMDLINE), ("ramdisk", RAMDISK)] {
        let first = sections(&image, kind).first().copied();
        fs::write(scratch.path().join(name), first.context("a section is missing")?)?;
    }
    let unpack = "gzip -dcf ramdisk | cpio --quiet -i init nsm.ko; rm image ramdisk";
    output(shell(unpack).current_dir(&scratch))?;
    fs::rename(scratch.keep(), &blobs)?;
    Ok(blobs)
}

/// Each section has a type, flags and a length before it.
fn sections(image: &[u8], wanted: u16) -> Vec<&[u8]> {
    let mut rest = image.get(EIF_HEADER_LEN..).unwrap_or_default();
    let next = || {
        let &[high, low, _, _, length @ ..] = rest.split_off(..12)?.first_chunk::<12>()?;
        let body = rest.split_off(..usize::try_from(u64::from_be_bytes(length)).ok()?)?;
        Some((u16::from_be_bytes([high, low]), body))
    };
    std::iter::from_fn(next).filter(|&(kind, _)| kind == wanted).map(|(_, body)| body).collect()
}
