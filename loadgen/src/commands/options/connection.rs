//! How to reach a server, and how to authenticate it.

use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

use clap::Args;
use vestibule_attest::{Policy, VerifiedDocument, Verifier, danger};
use vestibule_transport::{Address, Network};

use crate::client::{Security, Target, Url, Version};
use crate::error::Error;
use crate::report::Platform;

/// Where a server runs that this program did not start.
#[derive(Debug, Args)]
#[command(next_help_heading = "Where the server runs")]
pub(crate) struct ServerOptions {
    /// The folder of a simulation, which stands in for VSOCK and the NSM
    #[arg(long, value_name = "DIR")]
    pub(crate) simulate: Option<PathBuf>,
    /// DANGER: accept a policy with a root of its own, as --simulate does
    #[arg(long)]
    allow_simulated: bool,
    /// The manifest's listen_port that must attest [default: the URL's port or name]
    #[arg(long, value_name = "PORT", requires = "policy")]
    ingress: Option<u16>,
    /// What the server runs on, to label the figures [default: as its attestation shows]
    #[arg(long, value_name = "KIND")]
    environment: Option<Platform>,
}

impl ServerOptions {
    fn network(&self) -> Network {
        self.simulate.as_ref().map_or_else(Network::real, Network::simulated)
    }

    fn verifier(&self, policy: &Path) -> Result<Arc<Verifier>, Error> {
        let policy = match self.allow_simulated || self.simulate.is_some() {
            true => danger::policy_from_file(policy),
            false => Policy::from_file(policy),
        };
        Ok(Arc::new(Verifier::new(policy.map_err(Error::unusable)?)))
    }

    /// An enclave at an `https` URL, or at `address` if there is one, that must meet `policy`.
    pub(crate) fn attested(
        &self,
        url: &Url,
        address: Option<&Address>,
        policy: &Path,
    ) -> Result<Target, Error> {
        Ok(Target {
            url: url.clone(),
            network: self.network(),
            address: address.cloned().unwrap_or_else(|| url.address()),
            security: Security::Attested(self.verifier(policy)?),
            version: Version::Http1,
            ingress: self.ingress,
        })
    }

    /// Figures are labelled Nitro only on the user's word or on AWS's signature.
    pub(crate) fn platform(&self, attestation: Option<&VerifiedDocument>) -> Platform {
        self.environment.unwrap_or(match attestation {
            _ if self.simulate.is_some() => Platform::Simulated,
            Some(document) if document.is_from_aws() => Platform::Nitro,
            Some(_) => Platform::Simulated,
            None => Platform::Unstated,
        })
    }
}

#[derive(Debug, Args)]
#[command(next_help_heading = "The connection")]
pub(crate) struct ConnectionOptions {
    /// Speak HTTP/2: agreed in the TLS handshake, or unannounced without TLS
    #[arg(long)]
    http2: bool,
    /// Attest every connection against this policy before using it
    #[arg(long, value_name = "FILE", conflicts_with = "insecure")]
    policy: Option<PathBuf>,
    /// Trust the authorities in this PEM file, and not the system's
    #[arg(long, value_name = "FILE", conflicts_with = "insecure")]
    ca: Option<PathBuf>,
    /// Use TLS without checking who the server is
    #[arg(short, long, short_alias = 'k')]
    insecure: bool,
}

impl ConnectionOptions {
    /// A dialer for `enclaves`, which a policy applies to, and for an `ordinary` server beside them.
    pub(crate) fn dialer(
        &self,
        server: &ServerOptions,
        enclaves: &[&Url],
        ordinary: Option<&Url>,
    ) -> Result<Dialer, Error> {
        let is_https = |url: &&Url| url.is_https;
        // A policy that is silently skipped for one server would let its figures pass as attested.
        if self.policy.is_some() && (enclaves.is_empty() || !enclaves.iter().all(is_https))
            || (self.insecure || self.ca.is_some())
                && !enclaves.iter().chain(&ordinary).any(is_https)
        {
            return Err(Error::unusable("--policy, --ca and --insecure need an https:// URL"));
        }
        let verifier = self.policy.as_deref().map(|policy| server.verifier(policy)).transpose()?;
        let unattested = enclaves.iter().filter(|_| verifier.is_none()).chain(&ordinary);
        let certified = match (unattested.copied().any(|url| url.is_https), self.insecure) {
            (true, true) => Security::insecure(),
            (true, false) => Security::certified(self.ca.as_deref())?,
            (false, _) if self.ca.is_some() => {
                return Err(Error::unusable("--ca has no use here: --policy alone decides"));
            }
            (false, _) => Security::Plain,
        };
        Ok(Dialer {
            network: server.network(),
            version: if self.http2 { Version::Http2 } else { Version::Http1 },
            enclave: verifier.map_or_else(|| certified.clone(), Security::Attested),
            ordinary: certified,
            ingress: server.ingress,
        })
    }
}

/// Makes targets of the URLs that it was made for, and of others with their schemes.
#[derive(Debug)]
pub(crate) struct Dialer {
    network: Network,
    pub(crate) version: Version,
    enclave: Security,
    ordinary: Security,
    ingress: Option<u16>,
}

impl Dialer {
    pub(crate) fn enclave(&self, route: Route) -> Target {
        self.target(route, &self.enclave)
    }

    /// A server that has no document to show.
    pub(crate) fn ordinary(&self, route: Route) -> Target {
        self.target(route, &self.ordinary)
    }

    fn target(&self, Route { url, address }: Route, tls: &Security) -> Target {
        let security = if url.is_https { tls.clone() } else { Security::Plain };
        let Self { version, ingress, .. } = *self;
        Target { url, network: self.network.clone(), address, security, version, ingress }
    }
}

/// What to ask for, and where to connect for it.
pub(crate) struct Route {
    pub(crate) url: Url,
    pub(crate) address: Address,
}

/// A server as a user names it.
#[derive(Clone, Debug)]
pub(crate) enum Endpoint {
    Url(Url),
    Address(Address),
}

impl Endpoint {
    /// The URL, with `path` if that is given, and the address. A bare address serves `usual`.
    pub(crate) fn resolve(&self, usual: &Url, path: Option<&str>) -> Result<Route, Error> {
        let (url, address) = match self {
            Self::Url(url) => (url, url.address()),
            Self::Address(address) => (usual, address.clone()),
        };
        let url = url.with_path(path.unwrap_or(&url.path)).map_err(Error::Unusable)?;
        Ok(Route { url, address })
    }
}

impl FromStr for Endpoint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.contains("://") {
            text.parse().map(Self::Url)
        } else {
            text.parse().map(Self::Address).map_err(|cause| format!("{cause}, or a URL"))
        }
    }
}
