//! The kinds of load that contenders are measured under.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Workload {
    /// 100 keep-alive clients
    KeepAlive,
    /// 1,000 keep-alive clients
    #[value(name = "crowd")]
    ManyClients,
    /// 100 clients, with a new connection for each request
    NewConnections,
    /// One keep-alive client
    OneClient,
    /// One bulk transfer out of the enclave
    Download,
    /// One bulk transfer into the enclave
    Upload,
    /// Four keep-alive clients beside four downloads
    BesideDownloads,
    /// Four keep-alive clients beside four uploads
    BesideUploads,
}

impl Workload {
    /// Whether it has bulk that goes into the enclave.
    pub(super) fn uploads(self) -> bool {
        matches!(self, Self::Upload | Self::BesideUploads)
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::KeepAlive => "100 keep-alive clients",
            Self::ManyClients => "1,000 keep-alive clients",
            Self::NewConnections => "A new connection for each request",
            Self::OneClient => "One client",
            Self::Download => "Bulk download",
            Self::Upload => "Bulk upload",
            Self::BesideDownloads => "Small requests beside four downloads",
            Self::BesideUploads => "Small requests beside four uploads",
        })
    }
}
