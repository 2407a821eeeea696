//! A report as Markdown, for the summary of a CI job. It leaves out the charts.

use std::fmt::{self, Formatter};

use super::{Block, Report};

pub(super) fn write(f: &mut Formatter<'_>, report: &Report) -> fmt::Result {
    writeln!(f, "## {}", escape(&report.title))?;
    for block in &report.blocks {
        match block {
            Block::Heading(text) => writeln!(f, "\n### {}", escape(text))?,
            Block::Text(text) => writeln!(f, "\n{}", escape(text))?,
            Block::Finding(text) => writeln!(f, "\n**{}**", escape(text))?,
            Block::Warning(text) => writeln!(f, "\n> {}", escape(text))?,
            Block::Table(table) => {
                writeln!(f)?;
                row(f, &table.headings)?;
                writeln!(f, "|---|{}", "--:|".repeat(table.headings.len().saturating_sub(1)))?;
                table.rows.iter().try_for_each(|cells| row(f, cells))?;
            }
            Block::Chart(_) => {}
        }
    }
    writeln!(f, "\n{}", escape(&report.environment.to_string()))
}

fn row(f: &mut Formatter<'_>, cells: &[String]) -> fmt::Result {
    cells.iter().try_for_each(|cell| write!(f, "| {} ", escape(cell)))?;
    writeln!(f, "|")
}

/// Makes any text safe as part of one line.
fn escape(text: &str) -> String {
    let text = text.replace(char::is_control, " ");
    // The backslash comes first, or it would double those that the others add.
    r"\`*_[]<>|&#~$".chars().fold(text, |text, c| text.replace(c, &format!("\\{c}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markup_is_escaped() {
        assert_eq!(escape("a|b\n# [c](<d>)"), r"a\|b \# \[c\](\<d\>)");
    }
}
