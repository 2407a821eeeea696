//! A document in a file.

use std::path::Path;

use vestibule_manifest::file::SMALL;

use super::failure::Failure;
use super::input;
use crate::{Document, json};

/// The document's bytes, and what they say.
pub(super) fn read(path: &Path) -> Result<(Vec<u8>, Document), Failure> {
    let unusable = |cause| Failure::unusable(format!("{}: {cause}", path.display()));
    let bytes = json::find_document(&input::read(path, SMALL)?);
    let bytes = bytes.map_err(|error| unusable(error.to_string()))?;
    let document = Document::parse_unverified(&bytes)
        .map_err(|error| unusable(format!("it is not a whole COSE_Sign1 document ({error})")))?;
    Ok((bytes, document))
}
