//! The kinds of load that contenders are measured under.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Workload {
    /// One keep-alive client
    #[value(name = "1")]
    OneClient,
    /// 10 keep-alive clients
    #[value(name = "10")]
    TenClients,
    /// 100 keep-alive clients
    #[value(name = "100")]
    HundredClients,
    /// 1,000 keep-alive clients
    #[value(name = "1000")]
    ThousandClients,
    /// 100 clients, with a new connection for each request
    NewConnections,
    /// 100 keep-alive clients of the embedded runtime's attested TLS
    Attested,
    /// 100 clients, with a handshake and a verified attestation for each request
    NewAttested,
    /// 100 keep-alive clients of nginx, behind the supervisor's attested TLS
    Supervisor,
    /// One bulk transfer out of the enclave
    Download,
    /// One bulk transfer into the enclave
    Upload,
    /// Four keep-alive clients beside four downloads
    BesideDownloads,
    /// Four keep-alive clients beside four uploads
    BesideUploads,
    /// 100 keep-alive clients, through the tunnel
    Tunnel,
    /// One bulk transfer out of the enclave, through the tunnel
    TunnelDownload,
    /// One bulk transfer into the enclave, through the tunnel
    TunnelUpload,
}

impl Workload {
    /// How many clients send small requests.
    pub(super) fn clients(self) -> usize {
        match self {
            _ if self.is_bulk() => 0,
            Self::OneClient => 1,
            Self::BesideDownloads | Self::BesideUploads => 4,
            Self::TenClients => 10,
            Self::ThousandClients => 1000,
            _ => 100,
        }
    }

    /// Whether it has nothing but one bulk transfer.
    pub(super) fn is_bulk(self) -> bool {
        matches!(self, Self::Download | Self::Upload | Self::TunnelDownload | Self::TunnelUpload)
    }

    /// Whether its contenders stand on the client's side, and add TLS to plain connections.
    pub(super) fn is_tunnelled(self) -> bool {
        matches!(self, Self::Tunnel | Self::TunnelDownload | Self::TunnelUpload)
    }

    pub(super) fn bulk_streams(self) -> usize {
        match self {
            _ if self.is_bulk() => 1,
            Self::BesideDownloads | Self::BesideUploads => 4,
            _ => 0,
        }
    }

    /// Whether it has bulk that goes into the enclave.
    pub(super) fn uploads(self) -> bool {
        matches!(self, Self::Upload | Self::BesideUploads | Self::TunnelUpload)
    }

    pub(super) fn reconnects(self) -> bool {
        matches!(self, Self::NewConnections | Self::NewAttested)
    }

    /// Whether its clients speak TLS themselves.
    pub(super) fn uses_tls(self) -> bool {
        matches!(self, Self::Attested | Self::NewAttested | Self::Supervisor)
    }

    /// How many turns' time one of its turns takes. It gets that many times fewer rounds.
    ///
    /// Bulk moves in bodies of 32 MiB, and small requests beside it are too few for a p99 in less.
    pub(super) fn stretch(self) -> u32 {
        match self {
            _ if self.is_bulk() => 2,
            Self::BesideDownloads | Self::BesideUploads => 4,
            _ => 1,
        }
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::OneClient => "One keep-alive client",
            Self::TenClients => "10 keep-alive clients",
            Self::HundredClients => "100 keep-alive clients",
            Self::ThousandClients => "1,000 keep-alive clients",
            Self::NewConnections => "A new connection for each request",
            Self::Attested => "Attested TLS, kept connections",
            Self::NewAttested => "Attested TLS, new connections",
            Self::Supervisor => "nginx behind the supervisor",
            Self::Download => "Bulk download",
            Self::Upload => "Bulk upload",
            Self::BesideDownloads => "Small requests beside four downloads",
            Self::BesideUploads => "Small requests beside four uploads",
            Self::Tunnel => "The tunnel, kept connections",
            Self::TunnelDownload => "The tunnel, download",
            Self::TunnelUpload => "The tunnel, upload",
        })
    }
}
