//! Parsing values, so that a failure names their line and key.

use std::fmt::Display;

use serde_saphyr::Spanned;

use crate::error::Problem;

pub(super) fn parse_each<'a, T, E: Display>(
    entries: impl IntoIterator<Item = &'a Spanned<String>>,
    key: &str,
    parse: impl Fn(&str) -> Result<T, E>,
) -> Result<Vec<T>, Problem> {
    (entries.into_iter().enumerate())
        .map(|(index, entry)| parse_one(entry, &format!("{key}[{index}]"), &parse))
        .collect()
}

pub(super) fn parse_one<T, E: Display>(
    entry: &Spanned<String>,
    key: &str,
    parse: impl Fn(&str) -> Result<T, E>,
) -> Result<T, Problem> {
    parse(&entry.value).map_err(|why| problem(entry, key, format!("`{}`: {why}", entry.value)))
}

/// `value`, as if it were written where `at` is.
pub(super) fn located<T, U>(value: T, at: &Spanned<U>) -> Spanned<T> {
    Spanned::new(value, at.referenced, at.defined)
}

pub(super) fn problem<T>(at: &Spanned<T>, key: &str, message: impl ToString) -> Problem {
    Problem::on_line(at.referenced.line(), key, message)
}
