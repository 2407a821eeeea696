//! Text that stays text, whatever it holds and wherever it goes.

use std::fmt::{self, Formatter, Write};

/// Displays as the character data of XML or HTML.
pub(super) struct Xml<'a>(pub(super) &'a str);

impl fmt::Display for Xml<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| match c {
            '&' => f.write_str("&amp;"),
            '<' => f.write_str("&lt;"),
            '>' => f.write_str("&gt;"),
            '\0'..' ' | '\u{fffe}' | '\u{ffff}' => f.write_char(char::REPLACEMENT_CHARACTER),
            _ => f.write_char(c),
        })
    }
}

/// Displays as part of one line of Markdown.
pub(super) struct Inline<'a>(pub(super) &'a str);

impl fmt::Display for Inline<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| match c {
            '\\' | '`' | '*' | '_' | '[' | ']' | '<' | '>' | '|' | '&' | '#' | '~' | '$' => {
                write!(f, "\\{c}")
            }
            _ if c.is_control() => f.write_char(' '),
            _ => f.write_char(c),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markup_is_escaped() {
        assert_eq!(Xml("<script>&\0").to_string(), "&lt;script&gt;&amp;\u{fffd}");
        assert_eq!(Inline("a|b\n# [c](<d>)").to_string(), r"a\|b \# \[c\](\<d\>)");
    }
}
