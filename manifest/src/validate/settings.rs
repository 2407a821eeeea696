//! The checks of `settings` and `secrets`.

use std::collections::BTreeSet;

use serde_saphyr::Spanned;

use super::value::problem;
use crate::Kms;
use crate::error::Problem;
use crate::settings::is_name;

/// `taken` has the names of the lists before this one, since all become variables.
pub(super) fn names(
    entries: &[Spanned<String>],
    key: &str,
    taken: &mut BTreeSet<String>,
) -> Result<Vec<String>, Problem> {
    let check = |(index, entry): (usize, &Spanned<String>)| {
        let why = match &entry.value {
            name if !is_name(name) => {
                "list only a name, of letters, digits and underscores; its value comes at launch"
            }
            name if !taken.insert(name.clone()) => "this name is declared twice; keep one",
            name => return Ok(name.clone()),
        };
        Err(problem(entry, &format!("{key}[{index}]"), why))
    };
    entries.iter().enumerate().map(check).collect()
}

pub(super) fn check_keys(secrets: &[Spanned<String>], kms: Option<&Kms>) -> Result<(), Problem> {
    match secrets.first().filter(|_| kms.is_none_or(|kms| kms.keys.is_empty())) {
        Some(first) => Err(problem(first, "secrets", "list the key that opens them in `kms.keys`")),
        None => Ok(()),
    }
}
