//! A report as Markdown, for the summary of a CI job. It leaves out the charts.

use std::fmt::{self, Formatter};

use super::text::Inline;
use super::{Block, Report};

pub(super) struct Markdown<'a>(pub(super) &'a Report);

impl fmt::Display for Markdown<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "## {}", Inline(&self.0.title))?;
        for block in &self.0.blocks {
            match block {
                Block::Heading(text) => writeln!(f, "\n### {}", Inline(text))?,
                Block::Text(text) => writeln!(f, "\n{}", Inline(text))?,
                Block::Finding(text) => writeln!(f, "\n**{}**", Inline(text))?,
                Block::Warning(text) => writeln!(f, "\n> {}", Inline(text))?,
                Block::Table(table) => {
                    writeln!(f)?;
                    row(f, &table.headings)?;
                    writeln!(f, "|---|{}", "--:|".repeat(table.headings.len().saturating_sub(1)))?;
                    table.rows.iter().try_for_each(|cells| row(f, cells))?;
                }
                Block::Chart(_) => {}
            }
        }
        writeln!(f, "\n{}", Inline(&self.0.environment.to_string()))
    }
}

fn row(f: &mut Formatter<'_>, cells: &[String]) -> fmt::Result {
    cells.iter().try_for_each(|cell| write!(f, "| {} ", Inline(cell)))?;
    writeln!(f, "|")
}
