//! Reports as one HTML page, which runs no script and loads nothing.

use std::fmt::{self, Formatter};

use super::text::Xml;
use super::{Block, Report, Table};

const STYLE: &str = include_str!("page.css");

#[derive(Debug)]
pub(crate) struct Page<'a>(pub(crate) &'a [Report]);

impl fmt::Display for Page<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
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
        if self.0.len() > 1 {
            writeln!(f, "<nav><ol>")?;
            for (report, number) in self.0.iter().zip(1..) {
                writeln!(f, r##"<li><a href="#r{number}">{}</a></li>"##, Xml(&report.title))?;
            }
            writeln!(f, "</ol></nav>")?;
        }
        self.0.iter().zip(1..).try_for_each(|(report, number)| section(f, report, number))?;
        writeln!(f, "</body></html>")
    }
}

fn section(f: &mut Formatter<'_>, report: &Report, number: usize) -> fmt::Result {
    writeln!(f, r#"<section id="r{number}"><h2>{}</h2>"#, Xml(&report.title))?;
    writeln!(f, r#"<p class="place">{}</p>"#, Xml(&report.environment.to_string()))?;
    for block in &report.blocks {
        match block {
            Block::Heading(text) => writeln!(f, "<h3>{}</h3>", Xml(text))?,
            Block::Text(text) => writeln!(f, "<p>{}</p>", Xml(text))?,
            Block::Finding(text) => writeln!(f, r#"<p class="finding">{}</p>"#, Xml(text))?,
            Block::Warning(text) => writeln!(f, r#"<p class="warning">{}</p>"#, Xml(text))?,
            Block::Table(metrics) => table(f, metrics)?,
            Block::Chart(chart) => writeln!(f, r#"<div class="wide">{chart}</div>"#)?,
        }
    }
    writeln!(f, "<h3>Environment</h3><dl>")?;
    for (name, value) in report.environment.facts() {
        writeln!(f, "<dt>{name}</dt><dd>{}</dd>", Xml(&value))?;
    }
    writeln!(f, "</dl></section>")
}

fn table(f: &mut Formatter<'_>, table: &Table) -> fmt::Result {
    writeln!(f, r#"<div class="wide"><table>"#)?;
    row(f, "th", &table.headings)?;
    table.rows.iter().try_for_each(|cells| row(f, "td", cells))?;
    writeln!(f, "</table></div>")
}

fn row(f: &mut Formatter<'_>, tag: &str, cells: &[String]) -> fmt::Result {
    write!(f, "<tr>")?;
    cells.iter().try_for_each(|cell| write!(f, "<{tag}>{}</{tag}>", Xml(cell)))?;
    writeln!(f, "</tr>")
}
