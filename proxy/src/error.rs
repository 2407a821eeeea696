//! Why a command failed.

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error(transparent)]
    Manifest(#[from] vestibule_manifest::Error),
    #[error(transparent)]
    Socket(#[from] vestibule_transport::Error),
    #[error(
        "no enclave is named: give --cid N (`nitro-cli describe-enclaves` shows it), \
         --enclave-name NAME, --simulate DIR or --forward"
    )]
    NoEnclave,
    #[error("the manifest has no ingress and no egress, so there is nothing to serve")]
    NoIngress,
    #[error(
        "--send-proxy needs --forward, or an ingress with keyless TLS (`session_keys: outside`)"
    )]
    UnusedSendProxy,
    #[error("{}: {problem}", path.display())]
    File { path: PathBuf, problem: String },
    #[error("{0}: give --settings FILE")]
    NoSettings(vestibule_manifest::SettingsError),
    #[error(transparent)]
    Image(#[from] vestibule_image::Error),
    #[error("cannot launch the enclave: {0}")]
    Launch(String),
    #[error("cannot terminate the enclave: {0}")]
    Terminate(String),
    #[error("the proxy did not start")]
    NoProxy,
    #[error("cannot set up TLS: {0}")]
    Tls(#[from] rustls::Error),
    #[error("--publish names ingress port {port}, and the manifest has only {known:?}")]
    UnknownIngress { port: u16, known: Vec<u16> },
    #[error("cannot write to standard output: {0}")]
    Output(io::Error),
    #[error("cannot start the workers: {0}")]
    Workers(io::Error),
    #[error(
        "the limit of {limit} descriptors is too low for the workers: raise it (`ulimit -n`, or \
         LimitNOFILE under systemd), or give fewer --workers"
    )]
    WorkerDescriptors { limit: u64 },
    #[error(
        "the limit of {limit} descriptors is too low, since one client takes it to {needed}: raise \
         it (`ulimit -n`, or LimitNOFILE under systemd), or give fewer --workers"
    )]
    DescriptorLimit { limit: u64, needed: usize },
    #[error(
        "cannot use io_uring ({0}): it needs Linux 6.1, and a seccomp profile and \
         kernel.io_uring_disabled that allow it; leave --driver out to fall back on epoll"
    )]
    NoRing(io::Error),
    #[error("cannot catch signals: {0}")]
    Signals(io::Error),
    #[error("cannot list the enclaves: {0}")]
    Discovery(String),
    #[error("cannot use the handover socket {path:?}: {cause}")]
    Handover { path: PathBuf, cause: io::Error },
    #[error("no enclave is ready, so the running proxy keeps its listeners")]
    NotReadyToTakeOver,
    #[error("the enclave did not drain: {0}")]
    Drain(String),
    #[error("cannot have the enclave create keys: {0}")]
    NoKeys(String),
}

impl Error {
    pub(crate) fn exit_code(&self) -> ExitCode {
        match self {
            Self::NotReadyToTakeOver | Self::Drain(_) | Self::NoKeys(_) | Self::Terminate(_) => {
                ExitCode::FAILURE
            }
            _ => ExitCode::from(2),
        }
    }
}
