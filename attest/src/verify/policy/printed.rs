//! Measurements as build tools print them, which is not YAML: nitro-cli's JSON among progress
//! lines, or one PCR to a line.
//!
//! Skipping a PCR would loosen the policy, so a line that may hold one is understood or refused.

use super::{PcrSet, PolicyError};

/// The JSON object that has `"Measurements"`, on the lines where it was. `None` if there is none.
pub(super) fn json_report(text: &str) -> Option<Result<String, PolicyError>> {
    let start = text[..text.find("\"Measurements\"")?].rfind('{')?;
    let end = start + text[start..].rfind('}')? + 1;
    let line_breaks = |text: &str| "\n".repeat(text.matches('\n').count());
    let before = &text[..start];
    let json = &text[start..end];
    let around = format!("{before}{}{}", line_breaks(json), &text[end..]);
    let skipped = significant_lines(&around).try_for_each(|(number, line)| skip(number, line));
    Some(skipped.map(|()| line_breaks(before) + json))
}

/// The set that lines such as `HEX PCR0` or `PCR0=HEX` give. `None` if no line is like that.
pub(super) fn pcr_lines(text: &str) -> Option<Result<PcrSet, PolicyError>> {
    let is_yaml = |line: &str| line.split_once(':').is_some_and(|(key, _)| index(key).is_some());
    significant_lines(text).find(|(_, line)| pcr(line).is_some() && !is_yaml(line))?;
    Some(significant_lines(text).try_fold(PcrSet::new(), |set, (number, line)| {
        match pcr(line) {
            Some((index, value)) => (set.with_hex(index, value))
                .map_err(|error| PolicyError::Syntax(format!("line {number}: {error}"))),
            None => skip(number, line).map(|()| set),
        }
    }))
}

/// Each line that is not a comment, with its number.
fn significant_lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
    (1..).zip(lines).filter(|(_, line)| !line.starts_with('#'))
}

fn pcr(line: &str) -> Option<(u8, &str)> {
    let line = line.split_once(" #").map_or(line, |(line, _comment)| line);
    let line = line.strip_prefix("export ").unwrap_or(line);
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
    let names_pcr = line.to_ascii_uppercase().replace("PCRS", "").contains("PCR");
    let has_value =
        line.split(|c: char| !c.is_ascii_hexdigit()).any(|digits| digits.len() > SHA256_DIGITS);
    match names_pcr || has_value {
        false => Ok(()),
        true => Err(PolicyError::Syntax(format!(
            "line {number} may hold a PCR, and is not understood: remove it, or write each PCR \
             in the file as `PCR0: HEX`"
        ))),
    }
}
