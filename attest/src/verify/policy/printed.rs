//! Measurements as build tools print them, which is not YAML: nitro-cli's JSON among progress
//! lines, or one PCR to a line.
//!
//! Skipping a PCR would loosen the policy, so a line that may hold one is understood or refused.
//! Text with keys or lists around its PCRs is not read here at all, since they might say "revoked".

use std::collections::BTreeMap;

use serde::de::IgnoredAny;
use vestibule_manifest::yaml;

use super::{PcrSet, PolicyError};

/// Text with plain line ends, and with its comment lines left blank.
pub(super) struct Printed {
    text: String,
    /// Then each line has a meaning, and none may be skipped.
    is_yaml_map: bool,
}

impl Printed {
    pub(super) fn new(text: &str) -> Self {
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        let lines = text.split(['\r', '\n']);
        let lines = lines.map(|line| if line.trim_start().starts_with('#') { "" } else { line });
        let text = Vec::from_iter(lines).join("\n");
        let is_yaml_map = match yaml::parse::<BTreeMap<String, IgnoredAny>>(&text) {
            Ok(map) => map.is_some(),
            Err(problem) => problem.is_unsupported(),
        };
        Self { text, is_yaml_map }
    }

    /// The JSON object that has `"Measurements"`, on the lines where it was. `None` if there is none.
    pub(super) fn json_report(&self) -> Option<Result<String, PolicyError>> {
        let text = Some(&self.text).filter(|_| !self.is_yaml_map)?;
        let start = text[..text.to_ascii_lowercase().find("\"measurements\"")?].rfind('{')?;
        let (before, rest) = text.split_at(start);
        let (json, after) = rest.split_at(object_len(rest)?);
        let line_breaks = |text: &str| "\n".repeat(text.matches('\n').count());
        let around = format!("{before}{}{after}", line_breaks(json));
        let skipped = numbered(&around).try_for_each(|(number, line)| skip(number, line));
        if skipped.is_ok() && around.lines().any(has_structure) {
            return None;
        }
        Some(skipped.map(|()| line_breaks(before) + json))
    }

    /// The set that lines such as `HEX PCR0` or `PCR0=HEX` give. `None` if no line is like that.
    pub(super) fn pcr_lines(&self) -> Option<Result<PcrSet, PolicyError>> {
        self.text.lines().find_map(|line| pcr(line.trim()))?;
        let mut others =
            self.text.lines().filter(|line| !line.trim().is_empty() && pcr(line.trim()).is_none());
        if others
            .any(|line| self.is_yaml_map || (has_structure(line) && skip(0, line.trim()).is_ok()))
        {
            return None;
        }
        Some(numbered(&self.text).try_fold(PcrSet::new(), |set, (number, line)| {
            match pcr(line) {
                Some((index, value)) => (set.with_hex(index, value))
                    .map_err(|error| PolicyError::Syntax(format!("line {number}: {error}"))),
                None => skip(number, line).map(|()| set),
            }
        }))
    }
}

fn numbered(text: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..).zip(text.lines().map(str::trim))
}

/// The length of the object with which `text` begins. The braces in nitro-cli's strings pair up.
fn object_len(text: &str) -> Option<usize> {
    let mut depth = 0;
    let end = text.bytes().position(|byte| {
        depth += i32::from(byte == b'{') - i32::from(byte == b'}');
        depth == 0
    });
    Some(end? + 1)
}

/// Whether a line is a part of some YAML, JSON, TOML or markup, and not a tool's progress.
fn has_structure(line: &str) -> bool {
    let line = line.trim();
    let is_word = |text: &str| {
        !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
    };
    let is_entry = |(key, value): (&str, &str)| {
        let value = value.trim();
        let is_scalar = !value.contains([' ', ':']) || value.starts_with(['[', '{', '"', '\'']);
        !key.contains(' ') && key != "sha256" && (is_scalar || key.contains('_'))
    };
    line.starts_with(['{', '}', ']', '"', '\'', '`', ','])
        || ["- ", "//", "/*", "<!--", "~~~", "[{"].iter().any(|start| line.starts_with(start))
        || ["-", "---", "["].contains(&line)
        || (line.starts_with('[') && line.ends_with(']'))
        || line
            .split_once('=')
            .is_some_and(|(key, _)| is_word(key.trim_start_matches("export ").trim()))
        || line.split_once(':').is_some_and(is_entry)
}

fn pcr(line: &str) -> Option<(u8, &str)> {
    let line = line.split_once(" #").map_or(line, |(line, _comment)| line);
    let line = line.strip_prefix("export ").unwrap_or(line);
    if line.matches(['"', '\'']).count() % 2 == 1 {
        return None;
    }
    let words = line.split([' ', '\t', '=', ':', '"', '\'', '[', ']']);
    let words: Vec<_> = words.filter(|word| !word.is_empty()).take(4).collect();
    match words[..] {
        [name, number, value] if name.eq_ignore_ascii_case("PCR") => {
            Some((number.parse().ok()?, value))
        }
        [first, second] => {
            index(first).map(|index| (index, second)).or_else(|| Some((index(second)?, first)))
        }
        _ => None,
    }
    // `PCR0: HEX,` and `- PCR0:` are parts of some other syntax.
    .filter(|(_, value)| value.bytes().all(|byte| byte.is_ascii_alphanumeric()))
}

fn index(name: &str) -> Option<u8> {
    name.to_ascii_uppercase().strip_prefix("PCR")?.parse().ok()
}

fn skip(number: usize, line: &str) -> Result<(), PolicyError> {
    /// Docker's digests have this many digits, and PCRs more.
    const SHA256_DIGITS: usize = 64;
    let capitals = line.to_ascii_uppercase();
    let mut words = capitals.split(|c: char| !c.is_ascii_alphanumeric());
    let names_pcr = words.any(|word| word.contains("PCR") && word != "PCRS");
    // A value that was wrapped has its end on a line by itself.
    let is_value = |digits: &str| digits.len() > SHA256_DIGITS || digits == line;
    let has_value = !line.is_empty() && line.split(|c: char| !c.is_ascii_hexdigit()).any(is_value);
    match names_pcr || has_value {
        false => Ok(()),
        true => Err(PolicyError::Syntax(format!(
            "line {number} may hold a PCR, and is not understood: keep one build's PCRs in each \
             file, as `PCR0: HEX`"
        ))),
    }
}
