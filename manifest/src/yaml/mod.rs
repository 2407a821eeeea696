//! The YAML reader of all Vestibule's files: manifests, policies, gateway files and allowlists.
//!
//! Its errors speak to a file's author. The parser's own speak of Rust's types and of its options.

mod tree;

use std::io;
use std::path::Path;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_path_to_error::{Segment, Track};
use serde_saphyr::granit_parser::{ErrorKind, ScanError};
use serde_saphyr::localizer::ExternalMessageSource;
use serde_saphyr::{Budget, Error};

pub use crate::error::Problem;
use crate::host::Invalid;
use crate::{MAX_SIZE, file};

const NEEDS_QUOTES: &str =
    "YAML reads a leading `*` as an alias and `&` as an anchor; put the value in quotes";
const TOO_COMPLEX: &str = "the file is over the limit on nesting, entries or aliases; simplify it";

/// Reads a text file of at most [`MAX_SIZE`] bytes.
pub fn read_file(path: &Path) -> io::Result<String> {
    file::read_text(path, MAX_SIZE as u64)
}

/// Parses one YAML or JSON document. It is `None` if `text` is empty, or only comments.
pub fn parse<T: DeserializeOwned>(text: &str) -> Result<Option<T>, Problem> {
    let parsed = match cfg!(target_family = "wasm") {
        true => tree::parse(text),
        false => parse_within(text, Some(Budget::default())),
    };
    parsed.map_err(|problem| problem.noting_odd_space(text))
}

pub(crate) fn parse_within<T: DeserializeOwned>(
    text: &str,
    budget: Option<Budget>,
) -> Result<Option<T>, Problem> {
    let options = serde_saphyr::options! { budget: budget, with_snippet: false };
    let mut track = Track::new();
    serde_saphyr::with_deserializer_from_str_with_options(text, options, |yaml| {
        Option::deserialize(serde_path_to_error::Deserializer::new(yaml, &mut track))
    })
    .map_err(|error| match error.location() {
        _ if text.starts_with("//") => {
            Problem::on_line(1, "", "a comment begins with `#`, not `//`")
        }
        Some(location) => Problem::on_line(location.line(), &key(&track.path()), explain(&error)),
        None => Problem::in_file(explain(&error)),
    })
}

/// Writes a path as the file's author knows it, such as `ingress[0].tls`.
fn key(path: &serde_path_to_error::Path) -> String {
    let mut key = String::new();
    for segment in path {
        match segment {
            Segment::Seq { .. } => key += &segment.to_string(),
            // `Spanned` adds a level called `value`, which is not in the file.
            Segment::Map { key: name } if name != "value" => key = format!("{key}.{name}"),
            _ => {}
        }
    }
    key.trim_start_matches('.').to_owned()
}

/// Words every kind of error anew, so that a kind that the parser adds cannot leak its advice.
fn explain(error: &Error) -> String {
    let message = match error.original_error() {
        // From a `Deserialize` implementation, such as that of a rule or an address.
        Error::Message { msg, .. } => msg,
        Error::ExternalMessage { source, .. } => match &**source {
            ExternalMessageSource::Parser(syntax) => &explain_syntax(syntax),
            _ => "this is not valid YAML",
        },
        Error::SerdeUnknownField { field, expected, .. } => {
            // The manifest knows `spire` only in order to refuse it.
            let known: Vec<_> = expected.iter().copied().filter(|key| *key != "spire").collect();
            &format!("unknown key `{field}`; the keys here are {}", known.join(", "))
        }
        Error::SerdeMissingField { field, .. } => &format!("the key `{field}` is missing"),
        Error::DuplicateMappingKey { key: Some(key), .. } => {
            &format!("duplicate key `{key}`; keep one")
        }
        Error::DuplicateMappingKey { .. } => "duplicate key; keep one",
        Error::SerdeUnknownVariant { variant, expected, .. } => {
            &format!("`{variant}`: expected one of {}", expected.join(", "))
        }
        Error::SerdeInvalidType { expected, .. } | Error::SerdeInvalidValue { expected, .. } => {
            &format!("expected {expected}")
        }
        // In these files, only ports have 16 bits.
        Error::InvalidScalar { ty: "u16", .. } => &format!("{}, without quotes", Invalid::Port),
        Error::InvalidScalar { ty: "boolean", .. } => "expected true or false",
        Error::InvalidScalar { ty: "i32" | "u32", .. } => "expected a whole number",
        Error::NullIntoString { .. } => "a value is missing",
        Error::Unexpected { expected: "sequence start", .. } => "expected a list",
        Error::Unexpected { expected: "mapping start", .. } => {
            "expected a block of `key: value` lines"
        }
        Error::Unexpected { expected: "string scalar", .. }
        | Error::ExternallyTaggedEnumExpectedScalarOrMapping { .. }
        | Error::ExpectedStringKeyForExternallyTaggedEnum { .. }
        | Error::ExpectedMappingEndAfterEnumVariantValue { .. }
        | Error::UnexpectedValueForUnitEnumVariant { .. } => {
            "expected one value, not a list or a block"
        }
        Error::NonFiniteFloat { value, .. } | Error::FloatUnderflow { value, .. } => {
            &format!("YAML reads `{value}` as a number that is out of range; put it in quotes")
        }
        Error::BinaryNotUtf8 { .. }
        | Error::InvalidBinaryBase64 { .. }
        | Error::RoboticsTagDisabled { .. }
        | Error::TaggedEnumMismatch { .. }
        | Error::TaggedScalarCannotDeserializeIntoString { .. }
        | Error::TaggedStructFieldName { .. }
        | Error::UnsupportedTag { .. } => {
            "YAML reads a leading `!` as a tag; remove it, or put the value in quotes"
        }
        Error::UnknownAnchor { .. } => NEEDS_QUOTES,
        Error::RecursiveReferencesRequireWeakTypes { .. } => {
            "an alias cannot be inside the value that it refers to"
        }
        Error::MergeValueNotMapOrSeqOfMaps { .. } => "`<<` takes a block, or a list of blocks",
        Error::MultipleDocuments { .. } => "a second YAML document begins; remove its `---` line",
        Error::Budget { .. }
        | Error::AliasExpansionLimitExceeded { .. }
        | Error::AliasReplayLimitExceeded { .. }
        | Error::AliasReplayStackDepthExceeded { .. } => TOO_COMPLEX,
        Error::FoldedBlockScalarMustIndentContent { .. } => "indent the lines that follow `>`",
        Error::Eof { .. } => "the file ends too soon",
        _ => "this value is not of the kind that belongs here",
    };
    message.to_owned()
}

fn explain_syntax(error: &ScanError) -> String {
    let advice = match error.kind() {
        ErrorKind::MissingAnchorOrAliasName => return NEEDS_QUOTES.to_owned(),
        ErrorKind::RecursionLimitExceeded => return TOO_COMPLEX.to_owned(),
        ErrorKind::TabAtBlockScalarStart
        | ErrorKind::TabInBlockIndentation
        | ErrorKind::TabInIndentation
        | ErrorKind::TabInPlainScalar
        | ErrorKind::TabNotAllowed => "indent with spaces, not tabs",
        ErrorKind::BlockSequenceEntryNotAllowed
        | ErrorKind::ExpectedBlockMappingKey
        | ErrorKind::ExpectedBlockSequenceEntry
        | ErrorKind::InvalidColonPlacement
        | ErrorKind::InvalidIndentation
        | ErrorKind::MappingValueNotAllowed
        | ErrorKind::SimpleKeyExpected => {
            "check the indentation, and that each key has `: ` after it"
        }
        ErrorKind::UnexpectedCharacter { character: '`' } => {
            "a value cannot begin with a backtick; remove any Markdown fence"
        }
        ErrorKind::ExpectedDocumentStart => "text follows the end of the document; remove it",
        ErrorKind::DocumentIndicatorInQuotedScalar => "unclosed quote",
        // The rest describe the syntax, such as "misplaced bracket".
        _ => &error.info(),
    };
    format!("not valid YAML at column {}: {advice}", error.marker().col() + 1)
}
