use std::path::PathBuf;
use std::time::Duration;

use crate::client::{Connector, Identity, Mode, tunnel};
use crate::{PcrSet, Policy, Verifier, danger};
use clap::{ArgGroup, Parser, Subcommand};
use http::{HeaderName, HeaderValue, Method, Uri};
use vestibule_manifest::file::SMALL;

use super::failure::Failure;
use super::input;

/// Checks which code an AWS Nitro enclave runs.
#[derive(Parser)]
#[command(
    name = "vestibule-attest",
    version,
    after_help = "Exit status: 0 yes, 1 refused or failed, 2 unusable arguments or file."
)]
pub(super) struct Args {
    #[command(subcommand)]
    pub(super) command: Command,
    /// Print the result as JSON
    #[arg(long, global = true)]
    pub(super) json: bool,
}

#[derive(Subcommand)]
pub(super) enum Command {
    /// Verify a document, or a live enclave and its TLS key
    Verify(Verify),
    /// Show what a document says, without verifying it
    Inspect {
        /// A document (raw, hex, base64 or in JSON), or - for standard input
        file: PathBuf,
    },
    /// Make an HTTPS request, after attesting the connection
    Request(Request),
    /// Listen locally, and carry each connection to an enclave over an attested stream
    Tunnel(Tunnel),
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(clap::Args)]
pub(super) struct Verify {
    /// A document (raw, hex, base64 or in JSON), - for standard input, or https://HOST:PORT
    #[arg(value_name = "FILE|URL")]
    pub(super) source: PathBuf,
    /// The nonce that the document must hold [default for a URL: a random one]
    #[arg(long, value_name = "HEX")]
    pub(super) nonce: Option<String>,
    /// Check a stored document at its own time. This proves no freshness
    #[arg(long, conflicts_with_all = ["max_age", "no_batch", "nitriding", "ingress", "websocket"])]
    pub(super) archived: bool,
    #[command(flatten)]
    pub(super) connection: ConnectionArgs,
    #[command(flatten)]
    pub(super) policy: PolicyArgs,
}

#[derive(clap::Args)]
pub(super) struct Request {
    /// https://HOST:PORT/PATH
    pub(super) url: Uri,
    /// The method [default: GET, or POST with --data]
    #[arg(short = 'X', long = "request", value_name = "METHOD")]
    pub(super) method: Option<Method>,
    /// A header to send; may be repeated
    #[arg(short = 'H', long = "header", value_name = "NAME: VALUE", value_parser = header)]
    pub(super) headers: Vec<(HeaderName, HeaderValue)>,
    /// The body, sent unchanged: text, @FILE, or @- for standard input
    #[arg(short, long, visible_alias = "data-binary")]
    pub(super) data: Option<String>,
    /// Print the response's status and headers before its body
    #[arg(short, long)]
    pub(super) include: bool,
    /// Exit with 1 if the response's status is 400 or above
    #[arg(short, long)]
    pub(super) fail: bool,
    /// Speak HTTP/2
    #[arg(long, conflicts_with_all = ["no_batch", "nitriding"])]
    pub(super) http2: bool,
    #[command(flatten)]
    pub(super) connection: ConnectionArgs,
    #[command(flatten)]
    pub(super) identity: IdentityArgs,
    #[command(flatten)]
    pub(super) policy: PolicyArgs,
}

#[derive(clap::Args)]
#[command(after_help = "SIGHUP reads the files again, and resets the connections that the new \
                        policies refuse.")]
pub(super) struct Tunnel {
    /// The enclave's public address
    #[arg(value_name = "HOST:PORT")]
    pub(super) server: String,
    /// Where local programs connect, without TLS. Port 0 picks a free one
    #[arg(long, value_name = "IP:PORT|unix:PATH")]
    pub(super) listen: tunnel::Address,
    /// DANGER: listen beyond loopback, where the traffic to the tunnel is not protected
    #[arg(long)]
    pub(super) allow_remote: bool,
    /// DANGER: lend the certificate to every user and program that can reach the TCP listener
    #[arg(long, requires = "cert")]
    pub(super) share_cert: bool,
    #[command(flatten)]
    pub(super) connection: ConnectionArgs,
    #[command(flatten)]
    pub(super) identity: IdentityArgs,
    #[command(flatten)]
    pub(super) policy: PolicyArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub(super) struct ConnectionArgs {
    /// Ask for a document of its own, not a share of a batch
    #[arg(long)]
    no_batch: bool,
    /// The server runs nitriding, not Vestibule
    #[arg(long, conflicts_with = "no_batch")]
    nitriding: bool,
    /// The manifest's listen_port that must answer [default: the port or the name that is dialled]
    #[arg(long, value_name = "PORT", conflicts_with_all = ["no_batch", "nitriding"])]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    pub(super) ingress: Option<u16>,
    /// Go inside a WebSocket, to cross a load balancer that ends TLS [default URL: wss://HOST:PORT]
    #[arg(long, value_name = "URL", require_equals = true, conflicts_with_all = ["no_batch", "nitriding"])]
    pub(super) websocket: Option<Option<Uri>>,
    /// How long connecting and attesting may take
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = humantime::parse_duration)]
    timeout: Duration,
}

impl ConnectionArgs {
    pub(super) fn connector(&self, verifier: Verifier) -> Connector {
        let connector = Connector::new(verifier).with_mode(self.mode()).with_timeout(self.timeout);
        let connector = match self.websocket.clone() {
            None => connector,
            Some(None) => connector.with_websocket(),
            Some(Some(url)) => connector.with_websocket_at(url),
        };
        self.ingress.into_iter().fold(connector, Connector::with_ingress)
    }

    pub(super) fn mode(&self) -> Mode {
        match (self.nitriding, self.no_batch) {
            (true, _) => Mode::Nitriding,
            (false, true) => Mode::Plain,
            (false, false) => Mode::Batched,
        }
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Client certificate")]
pub(super) struct IdentityArgs {
    /// A PEM certificate, with any intermediates after it. Only an attested key gets to see it
    #[arg(long, value_name = "FILE")]
    pub(super) cert: Option<PathBuf>,
    /// Its PEM private key [default: in the --cert file]
    #[arg(long, value_name = "FILE", requires = "cert")]
    key: Option<PathBuf>,
}

impl IdentityArgs {
    pub(super) fn add_to(&self, connector: Connector) -> Result<Connector, Failure> {
        let Some(cert) = &self.cert else { return Ok(connector) };
        let key = self.key.as_ref().unwrap_or(cert);
        let identity = Identity::from_pem(&input::read(cert, SMALL)?, &input::read(key, SMALL)?);
        identity.map(|identity| connector.with_identity(identity)).map_err(|error| {
            let key = self.key.as_ref().map(|key| format!("--key {}", key.display()));
            let key = key.as_deref().unwrap_or("and no --key");
            Failure::unusable(format!("--cert {} {key}: {error}", cert.display()))
        })
    }
}

#[derive(clap::Args)]
#[command(
    next_help_heading = "Policy",
    group = ArgGroup::new("accepted").args(["pcrs", "policy"]).required(true)
)]
pub(super) struct PolicyArgs {
    /// A PCR that must match; may be repeated. PCR0 or PCR8 must be among them
    #[arg(long = "pcr", value_name = "INDEX=HEX", value_parser = pcr)]
    pcrs: Vec<(u8, String)>,
    /// A policy in YAML, or a build's measurements; may be repeated, to accept any of them
    #[arg(long, value_name = "FILE")]
    policy: Vec<PathBuf>,
    /// How old a live document may be [default: 5m]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    max_age: Option<Duration>,
    /// DANGER: accept enclaves in debug mode. PCRs must still match; PCR0 is then all zeros
    #[arg(long)]
    allow_debug: bool,
    /// DANGER: accept a policy with a root of its own, as a simulated enclave's has
    #[arg(long)]
    allow_simulated: bool,
    /// DANGER: trust this PEM certificate in place of AWS's root, or the policy's
    #[arg(long, value_name = "FILE")]
    root: Option<PathBuf>,
}

impl PolicyArgs {
    pub(super) fn load(&self) -> Result<Verifier, Failure> {
        let first = self.load_one(self.policy.first())?;
        let others = self.policy.iter().skip(1).map(|path| self.load_one(Some(path)));
        Ok(Verifier::any_of(first, others.collect::<Result<Vec<_>, _>>()?))
    }

    /// With no file, the policy is that of `--pcr`.
    fn load_one(&self, file: Option<&PathBuf>) -> Result<Policy, Failure> {
        let mut policy = match file {
            // `--root` replaces whichever root the policy has.
            Some(path) if self.allow_simulated || self.root.is_some() => {
                danger::policy_from_file(path).map_err(Failure::unusable)?
            }
            Some(path) => Policy::from_file(path).map_err(Failure::unusable)?,
            None => (self.pcrs.iter())
                .try_fold(PcrSet::new(), |set, (index, value)| set.with_hex(*index, value))
                .and_then(|set| Policy::new([set]))
                .map_err(Failure::unusable)?,
        };
        if let Some(max_age) = self.max_age {
            policy = policy.with_max_age(max_age);
        }
        if self.allow_debug {
            policy = danger::allow_debug(policy);
        }
        if let Some(path) = &self.root {
            policy = danger::trust_root(policy, &input::read(path, SMALL)?)
                .map_err(|error| Failure::unusable(format!("{}: {error}", path.display())))?;
        }
        Ok(policy)
    }
}

fn pcr(text: &str) -> Result<(u8, String), &'static str> {
    const FORM: &str = "expected INDEX=HEX, with an index from 0 to 31";
    let (index, value) = text.split_once('=').ok_or(FORM)?;
    let index = index.to_ascii_uppercase();
    let index = index.strip_prefix("PCR").unwrap_or(&index).parse().map_err(|_| FORM)?;
    Ok((index, value.to_owned()))
}

fn header(
    text: &str,
) -> Result<(HeaderName, HeaderValue), Box<dyn std::error::Error + Send + Sync>> {
    let (name, value) = text.split_once(':').ok_or("expected NAME: VALUE")?;
    Ok((name.parse()?, value.trim().parse()?))
}
