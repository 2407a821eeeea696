//! A valid manifest, and the ways to get one.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use crate::error::{Error, Problem};
use crate::{
    Acme, DEFAULT_PORT, Egress, Ingress, KeySync, Kms, MAX_SIZE, Nitriding, schema, validate,
};

/// A manifest that passed every check.
#[derive(Clone, Debug)]
pub struct Manifest {
    pub(crate) source: String,
    pub(crate) name: String,
    pub(crate) ingress: Vec<Ingress>,
    pub(crate) unstated_tls: Option<Error>,
    pub(crate) egress: Egress,
    pub(crate) forwards_logs: bool,
    pub(crate) proxy_port: Option<u16>,
    pub(crate) has_transparent_egress: bool,
    pub(crate) api_port: Option<u16>,
    pub(crate) kms: Option<Kms>,
    pub(crate) nitriding: Option<Nitriding>,
    pub(crate) sync: Option<KeySync>,
    pub(crate) acme: Option<Acme>,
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
            .and_then(|bytes| Self::from_bytes(&bytes, &origin))
            .map_err(|problem| Error::new(&origin, problem))
    }

    /// Reads a manifest from `text`. Errors name `origin` as its file.
    pub fn parse(text: &str, origin: &str) -> Result<Self, Error> {
        Self::from_bytes(text.as_bytes(), origin).map_err(|problem| Error::new(origin, problem))
    }

    fn from_bytes(bytes: &[u8], origin: &str) -> Result<Self, Problem> {
        if bytes.len() > MAX_SIZE {
            return Err(Problem::in_file(format!("a manifest has at most {MAX_SIZE} bytes")));
        }
        let text = str::from_utf8(bytes).map_err(|cause| {
            let line = bytes[..cause.valid_up_to()].split(|&byte| byte == b'\n').count();
            Problem::on_line(line as u64, "", "this is not UTF-8; save the file as UTF-8")
        })?;
        validate::manifest(schema::read(text)?, text, origin)
    }

    /// Refuses it for a supervised program if an ingress says nothing of TLS, unless the manifest
    /// is enclaver's: one with `target` and `sources`, and none of our additions.
    ///
    /// ```
    /// # use vestibule_manifest::Manifest;
    /// assert!(Manifest::default().check_supervised().is_err());
    ///
    /// let text = "{version: v1, name: db, ingress: [{listen_port: 5432, tls: passthrough}]}";
    /// Manifest::parse(text, "db.yaml")?.check_supervised()?;
    /// # Ok::<(), vestibule_manifest::Error>(())
    /// ```
    pub fn check_supervised(&self) -> Result<(), Error> {
        self.unstated_tls.clone().map_or(Ok(()), Err)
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

    /// The ports that the parent listens on: each ingress's, and key sync's.
    pub fn public_ports(&self) -> Vec<u16> {
        let ingress = self.ingress.iter().map(|ingress| ingress.listen_port);
        ingress.chain(self.sync.as_ref().map(|sync| sync.listen_port)).collect()
    }

    /// The egress rules. Without an `egress` block they deny everything.
    pub fn egress(&self) -> &Egress {
        &self.egress
    }

    /// Whether the enclave sends its logs and panics to the parent.
    pub fn forwards_logs(&self) -> bool {
        self.forwards_logs
    }

    /// The loopback port of a supervised program's HTTP proxy, if the rules allow any egress.
    pub fn proxy_port(&self) -> Option<u16> {
        self.proxy_port
    }

    /// Whether a supervised program can connect out without that proxy.
    pub fn has_transparent_egress(&self) -> bool {
        self.has_transparent_egress
    }

    /// The loopback port of enclaver's `POST /v1/attestation`.
    pub fn api_port(&self) -> Option<u16> {
        self.api_port
    }

    /// How to call KMS, if the manifest asks for it.
    pub fn kms(&self) -> Option<&Kms> {
        self.kms.as_ref()
    }

    /// The `nitriding` block.
    pub fn nitriding(&self) -> Option<&Nitriding> {
        self.nitriding.as_ref()
    }

    /// The `sync` block.
    pub fn sync(&self) -> Option<&KeySync> {
        self.sync.as_ref()
    }

    /// The `acme` block. It is there if any ingress asks for ACME.
    pub fn acme(&self) -> Option<&Acme> {
        self.acme.as_ref()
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

/// Stops one byte past the limit: enough to tell that the input is too large.
fn read_bounded(input: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.take(MAX_SIZE as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}
