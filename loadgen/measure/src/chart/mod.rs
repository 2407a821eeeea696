//! Charts as data, which plotters draws as SVG. Saved results hold them, so their JSON is stable.

mod axis;
mod bars;
mod lines;

use std::fmt::{self, Formatter};

use plotters::coord::Shift;
use plotters::prelude::*;
use serde::{Deserialize, Serialize};

pub use self::axis::{Axis, Unit};
pub use self::bars::Bar;
use self::bars::Bars;
pub use self::lines::{Lines, Series};

// In pixels.
const WIDTH: u32 = 860;
const TITLE_HEIGHT: u32 = 44;
const X_LABELS_HEIGHT: u32 = 50;
const RIGHT_MARGIN: u32 = 50;

/// plotters divides a font's size by 1.24, so this is 13 pixels.
const FONT: (&str, f64) = ("sans-serif", 16.12);
const COLOURS: [RGBColor; 4] =
    [RGBColor(0, 114, 178), RGBColor(213, 94, 0), RGBColor(51, 51, 51), RGBColor(0, 158, 115)];
const GRID: RGBColor = RGBColor(225, 228, 232);

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Drawn = Result<(), DrawingAreaErrorKind<std::io::Error>>;

/// A titled plot. It displays as an `<svg>` element.
#[derive(Debug, Deserialize, Serialize)]
pub struct Chart {
    title: String,
    plot: Plot,
}

#[derive(Debug, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
enum Plot {
    Lines(Box<Lines>),
    Bars(Bars),
}

impl Chart {
    /// A line chart.
    pub fn lines(title: impl Into<String>, lines: Lines) -> Self {
        Self { title: title.into(), plot: Plot::Lines(lines.into()) }
    }

    /// Horizontal bars, from the top down, with `axis` fitted to them.
    pub fn bars(title: impl Into<String>, axis: Axis, bars: impl IntoIterator<Item = Bar>) -> Self {
        Self { title: title.into(), plot: Plot::Bars(Bars { axis, bars: Vec::from_iter(bars) }) }
    }

    fn height(&self) -> u32 {
        match &self.plot {
            Plot::Lines(lines) => lines.height(),
            Plot::Bars(bars) => bars.height(),
        }
    }

    fn draw(&self, area: &Area<'_>) -> Drawn {
        heading(area, &self.title, 17.0)?;
        match &self.plot {
            Plot::Lines(lines) => lines.draw(area),
            Plot::Bars(bars) => bars.draw(area),
        }
    }
}

impl fmt::Display for Chart {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write_svg(f, self.height(), |area| self.draw(area))
    }
}

/// An SVG file of charts, one under another, with a title and a line on where they were taken.
pub fn sheet(title: &str, caption: &str, charts: &[&Chart]) -> impl fmt::Display {
    const HEADER_HEIGHT: u32 = 68;
    let height = HEADER_HEIGHT + charts.iter().map(|chart| chart.height()).sum::<u32>();
    fmt::from_fn(move |f| {
        write_svg(f, height, |area| {
            heading(area, title, 22.0)?;
            area.draw(&Text::new(caption, (12, 46), FONT))?;
            let mut rest = area.split_vertically(HEADER_HEIGHT).1;
            for chart in charts {
                let (own, below) = rest.split_vertically(chart.height());
                chart.draw(&own)?;
                rest = below;
            }
            Ok(())
        })
    })
}

fn write_svg(f: &mut Formatter<'_>, height: u32, draw: impl Fn(&Area<'_>) -> Drawn) -> fmt::Result {
    let mut svg = String::new();
    let area = SVGBackend::with_string(&mut svg, (WIDTH, height)).into_drawing_area();
    area.fill(&WHITE).and_then(|()| draw(&area)).or(Err(fmt::Error))?;
    drop(area);
    // plotters escapes markup, but not the characters that XML forbids.
    let is_forbidden = |c| c != '\n' && matches!(c, '\0'..' ' | '\u{fffe}' | '\u{ffff}');
    f.write_str(&svg.replace(is_forbidden, "\u{fffd}"))
}

fn heading(area: &Area<'_>, text: &str, size: f64) -> Drawn {
    // A long URL shrinks the font, within reason. A bold letter is about half its size wide.
    let size = (2.0 * f64::from(WIDTH - RIGHT_MARGIN) / text.len() as f64).clamp(11.0, size);
    area.draw(&Text::new(text, (12, 12), (FONT.0, size, FontStyle::Bold)))
}

/// The height of `count` rows. It is bounded, since a saved result may have any number.
fn rows_height(count: usize, each: u32) -> u32 {
    u32::from(u16::try_from(count).unwrap_or(u16::MAX)) * each
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn on_a_sheet_a_bars_name_stays_beside_it() {
        let bar = Bar { name: "name".into(), start: 0.0, length: 1.0 };
        let chart = Chart::bars("", Axis::linear("", Unit::Number), [bar]);
        let svg = sheet("", "", &[&chart]).to_string();
        let y = |marker| -> i32 {
            let before = svg.split_once(marker).unwrap().0;
            before.rsplit_once(" y=\"").unwrap().1.split('"').next().unwrap().parse().unwrap()
        };
        assert_eq!(y("\nname\n"), y("#0072B2") + 9);
    }

    #[test]
    fn saved_charts_of_any_values_are_drawn_with_their_text_escaped() {
        let axis = r#"{"label": "x", "unit": "micros", "logarithmic": true}"#;
        for (a, b) in [("0", "0"), ("-1", "1000"), ("-1e308", "1e308")] {
            let lines = format!(
                r#"{{"lines": {{"x": {axis}, "y": {axis}, "marker": [{a}, "knee"], "series": [
                    {{"name": "", "detail": null, "points": [], "joined": true, "dotted": false}},
                    {{"name": "<script>\u0000", "detail": "more", "points": [[{a}, {b}], [{b}, {a}]],
                      "joined": true, "dotted": true}}]}}}}"#
            );
            let bar = format!(r#"{{"name": "<script>\u0000", "start": {a}, "length": {b}}}"#);
            for plot in [lines, format!(r#"{{"bars": {{"axis": {axis}, "bars": [{bar}]}}}}"#)] {
                let json = format!(r#"{{"title": "", "plot": {plot}}}"#);
                let svg = serde_json::from_str::<Chart>(&json).unwrap().to_string();
                assert!(svg.contains("&lt;script&gt;\u{fffd}"), "{svg}");
                assert!(!svg.contains("<script"), "{svg}");
                assert!(!svg.contains("NaN") && svg.ends_with("</svg>\n"), "{svg}");
            }
        }
    }
}
