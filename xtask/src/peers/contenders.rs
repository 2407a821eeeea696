//! What is measured under each workload.

use std::fmt;

use super::workload::Workload;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Contender {
    /// The app on TCP, with no proxy in front of it.
    Direct,
    /// Links, with a client that asks for no document. It shows what attestation costs.
    Unattested(Driver),
    Tunnel,
    Links(Driver),
    /// Links to a supervisor that reaches nginx over a Unix socket, and not over loopback.
    LinksToUnix(Driver),
    Raw,
    Socat,
    Haproxy,
    HaproxySplice,
    /// HAProxy in the supervisor's place, with a Unix socket to nginx.
    HaproxyToUnix,
    Nginx,
}

/// A value of the proxy's `--driver`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Driver {
    IoUring,
    Epoll,
}

impl Contender {
    /// The contenders that are measured under `workload`. HAProxy is always one.
    pub(super) fn of(workload: Workload, drivers: &[Driver]) -> Vec<Self> {
        use Contender::{Direct, Haproxy, HaproxySplice, HaproxyToUnix, Nginx, Raw, Socat, Tunnel};
        // socat starts a process for each connection, so it competes only where they are few.
        let others: &[Self] = match workload {
            Workload::OneClient | Workload::TenClients | Workload::ThousandClients => {
                &[Haproxy, Nginx, Direct]
            }
            Workload::HundredClients => &[Raw, Haproxy, Nginx, Socat, Direct],
            Workload::NewConnections | Workload::Attested | Workload::NewAttested => {
                &[Haproxy, Nginx]
            }
            Workload::Tunnel | Workload::TunnelDownload | Workload::TunnelUpload => {
                return vec![Tunnel, Haproxy];
            }
            Workload::Supervisor => &[Haproxy, HaproxyToUnix, Direct],
            Workload::Download | Workload::Upload => &[Raw, Haproxy, HaproxySplice, Nginx, Socat],
            Workload::BesideDownloads | Workload::BesideUploads => {
                &[Haproxy, HaproxySplice, Nginx, Socat]
            }
        };
        let mut contenders = Vec::from_iter(drivers.iter().copied().map(Self::Links));
        if workload == Workload::Supervisor {
            contenders.extend(drivers.iter().copied().map(Self::LinksToUnix));
        }
        if workload == Workload::NewAttested {
            contenders.extend(drivers.iter().copied().map(Self::Unattested));
        }
        contenders.extend(others);
        contenders
    }

    pub(super) fn is_ours(self) -> bool {
        matches!(self, Self::Links(_) | Self::LinksToUnix(_) | Self::Raw | Self::Tunnel)
    }

    /// Whether it does the same work as ours.
    pub(super) fn is_peer(self) -> bool {
        !self.is_ours() && !matches!(self, Self::Direct | Self::Unattested(_))
    }

    /// Whether it splices out of the Unix socket, which real VSOCK does not allow.
    pub(super) fn splices_out_of_unix(self, workload: Workload) -> bool {
        self == Self::HaproxySplice && !workload.uploads()
    }
}

impl fmt::Display for Contender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Direct => f.write_str("direct"),
            Self::Unattested(driver) => write!(f, "Vestibule, {driver}, TLS without attestation"),
            Self::Tunnel => f.write_str("vestibule-attest"),
            Self::Links(driver) => write!(f, "Vestibule, {driver}"),
            Self::LinksToUnix(driver) => write!(f, "Vestibule, {driver}, Unix socket"),
            Self::Raw => f.write_str("Vestibule, raw"),
            Self::Socat => f.write_str("socat"),
            Self::Haproxy => f.write_str("HAProxy"),
            Self::HaproxySplice => f.write_str("HAProxy with splice"),
            Self::HaproxyToUnix => f.write_str("HAProxy, Unix socket"),
            Self::Nginx => f.write_str("nginx"),
        }
    }
}

impl fmt::Display for Driver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::IoUring => "io-uring",
            Self::Epoll => "epoll",
        })
    }
}
