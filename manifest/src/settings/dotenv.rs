//! `.env` files. Nothing is expanded, so what a file says does not depend on who reads it.

use std::collections::BTreeMap;

use super::is_name;
use crate::error::Problem;

const BLANKS: [char; 2] = [' ', '\t'];
const NOT_EXPANDED: &str = "variables and commands are not expanded: write the value out, or put it in single quotes to keep it as it is";

pub(super) fn parse(text: &str) -> Result<BTreeMap<String, String>, Problem> {
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    let mut values = BTreeMap::new();
    let mut lines = (1..).zip(text.split('\n'));
    while let Some((number, line)) = lines.next() {
        let line = line.trim_start();
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let (name, rest) = assignment(line).ok_or_else(|| {
            let expected = "expected NAME=VALUE, with a name of letters, digits and underscores";
            Problem::on_line(number, "", expected)
        })?;
        let fault = |message| Problem::on_line(number, name, message);
        let value = value(rest, lines.by_ref().map(|(_, line)| line)).map_err(fault)?;
        if value.contains('\0') {
            return Err(fault("a value cannot have a zero byte"));
        }
        if values.insert(name.to_owned(), value).is_some() {
            return Err(fault("it is set twice; keep one"));
        }
    }
    Ok(values)
}

fn assignment(line: &str) -> Option<(&str, &str)> {
    let (name, rest) = line.split_once('=')?;
    let name = name.trim_end();
    let exported = name.strip_prefix("export").filter(|name| name.starts_with(BLANKS));
    let name = exported.map_or(name, str::trim_start);
    is_name(name).then_some((name, rest))
}

/// A value in quotes may go on into the `later` lines.
fn value<'a>(rest: &'a str, later: impl Iterator<Item = &'a str>) -> Result<String, &'static str> {
    let mut characters = rest.trim_start().chars();
    match characters.next() {
        Some(quote @ ('"' | '\'')) => quoted(quote, [characters.as_str()].into_iter().chain(later)),
        Some('\u{2018}' | '\u{201c}') => Err("it begins with a curly quote; type a plain one"),
        _ => {
            let comment = rest.match_indices('#').find(|&(at, _)| rest[..at].ends_with(BLANKS));
            let value = comment.map_or(rest, |(at, _)| &rest[..at]).trim();
            if value.match_indices('$').any(|(at, _)| is_expansion(&value[..at], &value[at + 1..]))
            {
                Err(NOT_EXPANDED)
            } else {
                Ok(value.to_owned())
            }
        }
    }
}

/// Whether a `$` between these is meant for a shell. One inside a word is not, as in a password.
fn is_expansion(before: &str, after: &str) -> bool {
    let begins_word = !before.ends_with(|last: char| last.is_alphanumeric() || last == '$');
    after.starts_with(['{', '('])
        || (begins_word && after.starts_with(|c: char| c.is_ascii_uppercase()))
}

fn quoted<'a>(quote: char, lines: impl Iterator<Item = &'a str>) -> Result<String, &'static str> {
    let mut value = String::new();
    for line in lines {
        let mut rest = line.chars();
        while let Some(character) = rest.next() {
            match character {
                _ if character == quote => {
                    let after = rest.as_str().trim_start();
                    let is_last = after.is_empty() || after.starts_with('#');
                    return is_last.then_some(value).ok_or("text follows the closing quote");
                }
                _ if quote == '\'' => value.push(character),
                '$' if is_expansion(&value, rest.as_str()) => return Err(NOT_EXPANDED),
                '\\' => match rest.next() {
                    Some('n') => value.push('\n'),
                    Some('r') => value.push('\r'),
                    Some('t') => value.push('\t'),
                    Some(escaped @ ('"' | '\\' | '$')) => value.push(escaped),
                    other => value.extend(['\\'].into_iter().chain(other)),
                },
                _ => value.push(character),
            }
        }
        value.push('\n');
    }
    Err("its quote is never closed")
}
