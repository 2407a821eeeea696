//! The error of every parser in this folder.

use std::fmt;

/// A part of a document or a proof that does not have the specified form.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("bad {part}: {problem}")]
pub struct Malformed {
    part: String,
    problem: String,
}

impl Malformed {
    pub(crate) fn new(part: &str, problem: impl fmt::Display) -> Self {
        Self { part: part.to_owned(), problem: problem.to_string() }
    }

    /// Which part, such as `payload` or `pcrs`.
    pub fn part(&self) -> &str {
        &self.part
    }
}
