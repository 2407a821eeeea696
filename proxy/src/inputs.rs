//! The manifest and the settings. They are read once, however often `run` restarts its proxy.

use vestibule_manifest::{Manifest, Supplied};

use crate::error::Error;
use crate::options::Options;

#[derive(Debug)]
pub(crate) struct Inputs {
    pub(crate) manifest: Manifest,
    /// As they are sent.
    pub(crate) settings: Option<Vec<u8>>,
}

impl Inputs {
    /// Reads the files that the options name. Without `--manifest`, it takes `image`'s.
    pub(crate) fn load(args: &Options, image: Option<Manifest>) -> Result<Self, Error> {
        let manifest = args.manifest.as_ref().map(Manifest::load).transpose()?.or(image);
        let supplied = args.settings.as_ref().map(Supplied::load).transpose()?;
        // Otherwise the enclaves' own manifests are not known here, and only they can check.
        if let (Some(manifest), None) = (&manifest, &args.gateway) {
            let checked = supplied.clone().unwrap_or_default().check(manifest);
            checked.map_err(|error| match args.settings.clone() {
                Some(path) => Error::File { path, problem: error.to_string() },
                None => Error::NoSettings(error),
            })?;
        }
        let settings = supplied.map(|supplied| supplied.encode());
        Ok(Self { manifest: manifest.unwrap_or_default(), settings })
    }

    /// For a child process.
    pub(crate) fn to_json(&self) -> serde_json::Result<Vec<u8>> {
        serde_json::to_vec(&(String::from_utf8_lossy(self.manifest.source()), &self.settings))
    }

    pub(crate) fn from_json(json: impl std::io::Read) -> Result<Self, Error> {
        let (manifest, settings): (String, _) =
            serde_json::from_reader(json).map_err(|error| Error::Launch(error.to_string()))?;
        Ok(Self { manifest: Manifest::parse(&manifest, "the manifest")?, settings })
    }
}
