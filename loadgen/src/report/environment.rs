//! Where figures were taken. Every table, chart and JSON file says.

use std::fmt;
use std::num::NonZero;

use clap::ValueEnum;
use serde::Serialize;

/// What the server ran on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Place {
    /// Unix sockets in place of VSOCK, and a simulated NSM
    Simulated,
    /// A QEMU guest
    Emulated,
    /// An AWS Nitro Enclave
    Nitro,
    #[value(skip)]
    Unstated,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Simulated => "Simulated, not Nitro",
            Self::Emulated => "Emulated, not Nitro",
            Self::Nitro => "Nitro",
            Self::Unstated => "Platform not stated",
        })
    }
}

#[derive(Debug, Serialize)]
pub(crate) struct Environment {
    kind: Place,
    version: &'static str,
    build: &'static str,
    kernel: String,
    architecture: &'static str,
    cpu: Option<String>,
    cores: usize,
    generator_threads: usize,
    /// The worker threads of the proxy and of hello-world, each, if this program started them.
    #[serde(skip_serializing_if = "Option::is_none")]
    workers: Option<usize>,
}

impl Environment {
    pub(crate) fn here(kind: Place, generator_threads: usize, workers: Option<usize>) -> Self {
        Self {
            kind,
            version: env!("CARGO_PKG_VERSION"),
            build: if cfg!(debug_assertions) { "debug" } else { "release" },
            kernel: rustix::system::uname().release().to_string_lossy().into_owned(),
            architecture: std::env::consts::ARCH,
            cpu: cpu_model(),
            cores: cores(),
            generator_threads,
            workers,
        }
    }
}

impl fmt::Display for Environment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kind, cores, build, .. } = self;
        let cpu = self.cpu.as_deref().unwrap_or(self.architecture);
        write!(f, "{kind}. {cores} × {cpu}, {build} build.")
    }
}

/// How many cores this process may use.
pub(crate) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, NonZero::get)
}

fn cpu_model() -> Option<String> {
    let info = std::fs::read_to_string("/proc/cpuinfo").ok()?;
    let (_, model) = info.lines().find(|line| line.starts_with("model name"))?.split_once(':')?;
    Some(model.trim().to_owned())
}
