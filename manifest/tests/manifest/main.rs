//! The manifest crate, through its public interface.

mod egress;
mod enclaver;
mod ingress;
mod kms;
mod refusals;
mod schema;
mod settings;

use vestibule_manifest::{Error, Manifest};

/// Parses `body` after the two required keys, so its first line is line 3.
fn parse(body: &str) -> Result<Manifest, Error> {
    Manifest::parse(&format!("version: v1\nname: app\n{body}"), "app.yaml")
}
