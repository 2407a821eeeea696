//! Real `AF_VSOCK`, inside QEMU guests and nowhere else.
//!
//! Guests run under software emulation with no network card, and nothing is installed or loaded
//! on the machine that runs them.

mod aws;
mod guest;
mod hoarders;
mod image;
mod initramfs;
mod kernel;
mod loopback;
mod nitro;
mod pair;
mod self_test;
mod sockets;
mod supervised;
mod tools;
mod transport;
mod two_guests;

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use self::aws::Aws;
use self::kernel::Kernel;
use crate::cargo::Built;
use crate::packages;

const EVERY_LEVEL: &[(&str, &str)] = &[
    ("qemu-system-x86_64", "qemu-system-x86"),
    ("busybox", "busybox-static"),
    ("cpio", "cpio"),
    ("xz", "xz-utils"),
    ("curl", "curl"),
    ("socat", "socat"),
    ("dpkg-deb", "dpkg"),
];
const ENCLAVE: &[(&str, &str)] = &[("openssl", "openssl")];
const AARCH64: &[(&str, &str)] =
    &[("aarch64-linux-gnu-gcc", "gcc-aarch64-linux-gnu libc6-dev-arm64-cross")];

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    #[arg(long, default_value = "1")]
    level: Level,
    /// For level 4: nitro-cli's folder of blobs for aarch64 [default: those of nitro-cli 1.4.2]
    #[arg(long, value_name = "DIR")]
    blobs: Option<PathBuf>,
    /// Debian's package of the x86_64 guests' kernel [default: the newest 6.12]
    #[arg(long, value_name = "PACKAGE")]
    kernel: Option<String>,
    /// For levels 3 and 4: which images to boot [default: all]
    #[arg(long, value_delimiter = ',')]
    parts: Vec<nitro::Part>,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
enum Level {
    /// The tests and the three paths, in one guest
    #[value(name = "1")]
    Loopback,
    /// The three paths, between two guests
    #[value(name = "2")]
    TwoGuests,
    /// Our image on the nitro-enclave machine, attested through /dev/nsm
    #[value(name = "3")]
    Enclave,
    /// The same and more, on AWS's own kernel, init and NSM driver, for aarch64
    #[value(name = "4")]
    Aws,
}

/// What every guest is made of.
struct Lab {
    kernel: Kernel,
    built: Built,
    /// At level 4, what the enclave is made of instead.
    aws: Option<Aws>,
}

pub(crate) fn run(Options { level, blobs, kernel, parts }: &Options) -> Result<()> {
    ensure!(blobs.is_none() || *level == Level::Aws, "only level 4 takes --blobs");
    let build = if *level == Level::Loopback { Built::quick } else { Built::release };
    let lab = |programs| Lab::new(programs, kernel.as_deref(), build);
    match level {
        Level::Loopback => loopback::run(&lab(&[])?),
        Level::TwoGuests => two_guests::run(&lab(&[])?),
        Level::Enclave => nitro::run(&lab(ENCLAVE)?, parts),
        Level::Aws => {
            packages::require(AARCH64)?;
            let lab = lab(ENCLAVE)?;
            nitro::run(&Lab { aws: Some(Aws::fetch(blobs.as_deref())?), ..lab }, parts)
        }
    }
}

pub(crate) fn check_hoarders() -> Result<()> {
    hoarders::run(&Lab::new(&[], None, Built::release)?)
}

impl Lab {
    fn new(
        programs: &[(&str, &str)],
        kernel: Option<&str>,
        build: fn() -> Result<Built>,
    ) -> Result<Self> {
        packages::require(&[EVERY_LEVEL, programs].concat())?;
        Ok(Self { kernel: Kernel::fetch(kernel)?, built: build()?, aws: None })
    }

    /// One of our programs, or busybox, for the enclave's processor.
    fn enclave_program(&self, name: &str) -> Result<PathBuf> {
        match (&self.aws, name) {
            (Some(aws), "busybox") => Ok(aws.busybox.clone()),
            (Some(aws), _) => aws.built.path(name).map(Path::to_owned),
            (None, "busybox") => packages::find(name),
            (None, _) => self.built.path(name).map(Path::to_owned),
        }
    }
}
