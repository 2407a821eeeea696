//! How to reach a server, and whom to trust there.

use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

use clap::Args;
use vestibule_attest::{Policy, VerifiedDocument, Verifier, danger};
use vestibule_transport::{Address, Network};

use crate::client::{Security, Target, Url, Version};
use crate::error::Error;
use crate::report::Place;

/// Where a server that this program did not bring is running.
#[derive(Debug, Args)]
#[command(next_help_heading = "Where the server runs")]
pub(in crate::commands) struct Site {
    /// The folder of a simulation, which stands in for VSOCK and the NSM
    #[arg(long, value_name = "DIR")]
    pub(in crate::commands) simulate: Option<PathBuf>,
    /// DANGER: accept a policy with a root of its own, as --simulate does
    #[arg(long)]
    allow_simulated: bool,
    /// What the server runs on, to label the figures [default: as its attestation shows]
    #[arg(long, value_name = "KIND")]
    environment: Option<Place>,
}

impl Site {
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
    pub(in crate::commands) fn attested(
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
        })
    }

    /// Figures are labelled Nitro only on the user's word or on AWS's signature.
    pub(in crate::commands) fn place(&self, attestation: Option<&VerifiedDocument>) -> Place {
        self.environment.unwrap_or(match attestation {
            _ if self.simulate.is_some() => Place::Simulated,
            Some(document) if document.is_from_aws() => Place::Nitro,
            Some(_) => Place::Simulated,
            None => Place::Unstated,
        })
    }
}

#[derive(Debug, Args)]
#[command(next_help_heading = "The connection")]
pub(in crate::commands) struct Protocol {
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

impl Protocol {
    /// A dialer for `enclaves`, which a policy applies to, and for an `ordinary` server beside them.
    pub(in crate::commands) fn dialer(
        &self,
        site: &Site,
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
        let verifier = self.policy.as_deref().map(|policy| site.verifier(policy)).transpose()?;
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
            network: site.network(),
            version: if self.http2 { Version::Http2 } else { Version::Http1 },
            enclave: verifier.map_or_else(|| certified.clone(), Security::Attested),
            ordinary: certified,
        })
    }
}

/// Makes targets of the URLs that it was made for, and of others with their schemes.
#[derive(Debug)]
pub(in crate::commands) struct Dialer {
    network: Network,
    pub(in crate::commands) version: Version,
    enclave: Security,
    ordinary: Security,
}

impl Dialer {
    pub(in crate::commands) fn enclave(&self, url: Url, address: Address) -> Target {
        self.target(url, address, &self.enclave)
    }

    /// A server that has no document to show.
    pub(in crate::commands) fn ordinary(&self, url: Url, address: Address) -> Target {
        self.target(url, address, &self.ordinary)
    }

    fn target(&self, url: Url, address: Address, tls: &Security) -> Target {
        let security = if url.is_https { tls.clone() } else { Security::Plain };
        Target { url, network: self.network.clone(), address, security, version: self.version }
    }
}

/// A server as a user names it.
#[derive(Clone, Debug)]
pub(in crate::commands) enum Endpoint {
    Url(Url),
    Address(Address),
}

impl Endpoint {
    /// Its URL, with `path` if that is given, and its address. A bare address serves `usual`.
    pub(in crate::commands) fn resolve(
        &self,
        usual: &Url,
        path: Option<&str>,
    ) -> Result<(Url, Address), Error> {
        let (url, address) = match self {
            Self::Url(url) => (url, url.address()),
            Self::Address(address) => (usual, address.clone()),
        };
        Ok((url.with_path(path.unwrap_or(&url.path)).map_err(Error::Unusable)?, address))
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
