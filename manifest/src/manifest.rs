//! A valid manifest, and the ways to get one.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::error::{Error, Problem};
use crate::{DEFAULT_PORT, Egress, MAX_SIZE, schema, validate};

/// A manifest that passed every check.
#[derive(Clone, Debug)]
pub struct Manifest {
    pub(crate) source: String,
    pub(crate) name: String,
    pub(crate) ingress: Vec<Ingress>,
    pub(crate) egress: Egress,
    pub(crate) forwards_logs: bool,
    pub(crate) inactive_blocks: Vec<&'static str>,
}

impl Manifest {
    /// Reads the manifest at `path`, or from standard input if `path` is `-`.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let (origin, bytes) = if path == Path::new("-") {
            ("standard input".into(), read_bounded(io::stdin()))
        } else {
            (path.to_string_lossy(), File::open(path).and_then(read_bounded))
        };
        bytes
            .map_err(|cause| Problem::in_file(format!("cannot read the manifest: {cause}")))
            .and_then(|bytes| Self::from_bytes(&bytes))
            .map_err(|problem| Error::new(&origin, problem))
    }

    /// Reads a manifest from `text`. Errors name `origin` as its file.
    pub fn parse(text: &str, origin: &str) -> Result<Self, Error> {
        Self::from_bytes(text.as_bytes()).map_err(|problem| Error::new(origin, problem))
    }

    fn from_bytes(bytes: &[u8]) -> Result<Self, Problem> {
        if bytes.len() > MAX_SIZE {
            return Err(Problem::in_file(format!("a manifest has at most {MAX_SIZE} bytes")));
        }
        let text = str::from_utf8(bytes).map_err(|cause| {
            let line = bytes[..cause.valid_up_to()].split(|&byte| byte == b'\n').count();
            Problem::on_line(line as u64, "", "this is not UTF-8; save the file as UTF-8")
        })?;
        validate::manifest(schema::read(text)?, text)
    }

    /// The service's name. It is only a label.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The bytes of the manifest exactly as they were read, for measuring.
    pub fn source(&self) -> &[u8] {
        self.source.as_bytes()
    }

    /// The ports that clients can reach, in the file's order. No two are the same.
    pub fn ingress(&self) -> &[Ingress] {
        &self.ingress
    }

    /// The egress rules. Without an `egress` block they deny everything.
    pub fn egress(&self) -> &Egress {
        &self.egress
    }

    /// Whether the enclave sends its logs and panics to the parent.
    pub fn forwards_logs(&self) -> bool {
        self.forwards_logs
    }

    /// The blocks that are present and valid but that nothing acts on yet, to warn about.
    pub fn inactive_blocks(&self) -> Vec<&'static str> {
        self.inactive_blocks.clone()
    }
}

impl Default for Manifest {
    /// One ingress on [`DEFAULT_PORT`], and no egress.
    fn default() -> Self {
        let text =
            format!("version: v1\nname: default\ningress:\n  - listen_port: {DEFAULT_PORT}\n");
        Self::parse(&text, "the default manifest").expect("the default manifest is valid")
    }
}

/// A port that clients can reach.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Ingress {
    /// The TCP port on the parent, and the VSOCK port in the enclave.
    pub listen_port: u16,
    /// The key to end TLS with, if the manifest names one.
    pub tls: Option<Tls>,
    /// Whether the enclave is kept from learning its clients' addresses.
    pub hide_client_address: bool,
}

/// Where an ingress's TLS key comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Tls {
    /// A key made in the enclave, certified by itself for these names or addresses (one at least).
    SelfSigned(Vec<String>),
    /// A key in the image. Whoever has the image has the key, so it cannot be attested.
    Files {
        /// The private key.
        key_file: PathBuf,
        /// The certificate chain.
        cert_file: PathBuf,
    },
}

/// Stops one byte past the limit: enough to tell that the input is too large.
fn read_bounded(input: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.take(MAX_SIZE as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}
