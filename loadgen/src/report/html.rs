//! Reports as one HTML page, which runs no script and loads nothing.

use std::fmt::{self, Formatter};

use super::{Block, Report};

const STYLE: &str = include_str!("page.css");

pub(crate) fn page(reports: &[Report]) -> impl fmt::Display {
    fmt::from_fn(|f| write_page(f, reports))
}

fn write_page(f: &mut Formatter<'_>, reports: &[Report]) -> fmt::Result {
    writeln!(
        f,
        r#"<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Vestibule load report</title>
<style>
{STYLE}</style></head><body>
<h1>Vestibule load report</h1>"#
    )?;
    if reports.len() > 1 {
        writeln!(f, "<nav><ol>")?;
        for (report, number) in reports.iter().zip(1..) {
            writeln!(f, r##"<li><a href="#r{number}">{}</a></li>"##, escape(&report.title))?;
        }
        writeln!(f, "</ol></nav>")?;
    }
    reports.iter().zip(1..).try_for_each(|(report, number)| section(f, report, number))?;
    writeln!(f, "</body></html>")
}

fn section(f: &mut Formatter<'_>, report: &Report, number: usize) -> fmt::Result {
    writeln!(f, r#"<section id="r{number}"><h2>{}</h2>"#, escape(&report.title))?;
    writeln!(f, r#"<p class="place">{}</p>"#, escape(&report.environment.to_string()))?;
    for block in &report.blocks {
        match block {
            Block::Heading(text) => writeln!(f, "<h3>{}</h3>", escape(text))?,
            Block::Text(text) => writeln!(f, "<p>{}</p>", escape(text))?,
            Block::Finding(text) => writeln!(f, r#"<p class="finding">{}</p>"#, escape(text))?,
            Block::Warning(text) => writeln!(f, r#"<p class="warning">{}</p>"#, escape(text))?,
            Block::Table(table) => {
                writeln!(f, r#"<div class="wide"><table>"#)?;
                row(f, "th", &table.headings)?;
                table.rows.iter().try_for_each(|cells| row(f, "td", cells))?;
                writeln!(f, "</table></div>")?;
            }
            Block::Chart(chart) => writeln!(f, r#"<div class="wide">{chart}</div>"#)?,
        }
    }
    writeln!(f, "<h3>Environment</h3><dl>")?;
    for (name, value) in report.environment.facts() {
        writeln!(f, "<dt>{name}</dt><dd>{}</dd>", escape(&value))?;
    }
    writeln!(f, "</dl></section>")
}

fn row(f: &mut Formatter<'_>, tag: &str, cells: &[String]) -> fmt::Result {
    write!(f, "<tr>")?;
    cells.iter().try_for_each(|cell| write!(f, "<{tag}>{}</{tag}>", escape(cell)))?;
    writeln!(f, "</tr>")
}

/// Makes any text safe as character data.
fn escape(text: &str) -> String {
    let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    text.replace(|c| matches!(c, '\0'..' ' | '\u{fffe}' | '\u{ffff}'), "\u{fffd}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markup_is_escaped() {
        assert_eq!(escape("<script>&\0"), "&lt;script&gt;&amp;\u{fffd}");
    }
}
