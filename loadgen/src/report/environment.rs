//! Where figures were taken. Every table, chart and JSON file says.

use std::fmt;
use std::num::NonZero;
use std::time::SystemTime;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

/// What the server ran on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Platform {
    /// Unix sockets in place of VSOCK, and a simulated NSM
    Simulated,
    /// A QEMU guest
    Emulated,
    /// An AWS Nitro Enclave
    Nitro,
    #[value(skip)]
    Unstated,
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Simulated => "Simulated, not Nitro",
            Self::Emulated => "Emulated, not Nitro",
            Self::Nitro => "Nitro",
            Self::Unstated => "Platform not stated",
        })
    }
}

#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct Environment {
    kind: Platform,
    date: String,
    version: String,
    build: String,
    kernel: String,
    architecture: String,
    cpu: Option<String>,
    cores: usize,
    generator_threads: usize,
    /// The worker threads of the proxy and of hello-world, each, if this program started them.
    #[serde(skip_serializing_if = "Option::is_none")]
    workers: Option<usize>,
}

impl Environment {
    pub(crate) fn here(kind: Platform, generator_threads: usize, workers: Option<usize>) -> Self {
        Self {
            kind,
            date: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
            version: env!("CARGO_PKG_VERSION").into(),
            build: if cfg!(debug_assertions) { "debug" } else { "release" }.into(),
            kernel: rustix::system::uname().release().to_string_lossy().into_owned(),
            architecture: std::env::consts::ARCH.into(),
            cpu: cpu_model(),
            cores: cores(),
            generator_threads,
            workers,
        }
    }

    /// All of it, by name, for a reader.
    pub(super) fn facts(&self) -> Vec<(&'static str, String)> {
        let Self { version, build, generator_threads, kernel, architecture, cores, .. } = self;
        let cpu = self.cpu.as_ref().unwrap_or(architecture);
        let mut facts = vec![
            ("Server", self.kind.to_string()),
            ("Generator's machine", format!("{cores} × {cpu}; Linux {kernel} on {architecture}")),
            ("Generator", format!("vestibule-loadgen {version}, {build} build")),
            ("Generator threads", generator_threads.to_string()),
        ];
        facts.extend(self.workers.map(|count| ("Proxy and app threads", format!("{count} each"))));
        facts.push(("Date", self.date.clone()));
        facts
    }
}

impl fmt::Display for Environment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kind, cores, build, .. } = self;
        let cpu = self.cpu.as_deref().unwrap_or(&self.architecture);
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
