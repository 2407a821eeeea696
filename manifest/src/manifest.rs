//! A valid manifest.

use crate::{Acme, Egress, Error, Ingress, KeySync, Kms, Metrics, Nitriding};

/// A manifest that passed every check.
#[derive(Clone, Debug)]
pub struct Manifest {
    pub(crate) source: String,
    pub(crate) name: String,
    pub(crate) ingress: Vec<Ingress>,
    pub(crate) unsupervisable: Option<Error>,
    pub(crate) egress: Egress,
    pub(crate) forwards_logs: bool,
    pub(crate) metrics: Option<Metrics>,
    pub(crate) settings: Vec<String>,
    pub(crate) secrets: Vec<String>,
    pub(crate) proxy_port: Option<u16>,
    pub(crate) has_transparent_egress: bool,
    pub(crate) sets_proxy_variables: bool,
    pub(crate) api_port: Option<u16>,
    pub(crate) kms: Option<Kms>,
    pub(crate) nitriding: Option<Nitriding>,
    pub(crate) sync: Option<KeySync>,
    pub(crate) acme: Option<Acme>,
}

impl Manifest {
    /// Refuses the manifest for a supervised program if an ingress says nothing of TLS, unless the manifest
    /// is enclaver's: one with `target` and `sources`, and none of our additions. It also
    /// refuses `metrics` with no `port`.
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
        self.unsupervisable.clone().map_or(Ok(()), Err)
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

    /// The `metrics` block, if it lets the parent read the app's metrics.
    pub fn metrics(&self) -> Option<&Metrics> {
        self.metrics.as_ref()
    }

    /// The names whose values the parent supplies at launch, and can read.
    pub fn settings(&self) -> &[String] {
        &self.settings
    }

    /// The names for which the parent supplies KMS ciphertexts.
    pub fn secrets(&self) -> &[String] {
        &self.secrets
    }

    /// Whether it declares a setting or a secret. The enclave then waits for them, and has a PCR16.
    pub fn has_settings(&self) -> bool {
        !self.settings.is_empty() || !self.secrets.is_empty()
    }

    /// The loopback port of a supervised program's HTTP proxy, if the rules allow any egress.
    pub fn proxy_port(&self) -> Option<u16> {
        self.proxy_port
    }

    /// Whether the program's variables name that proxy. Some clients misuse one, so they do only
    /// in enclaver's manifests, without transparent egress, or if `proxy_port` is given.
    pub fn sets_proxy_variables(&self) -> bool {
        self.sets_proxy_variables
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
