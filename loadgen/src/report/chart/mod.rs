//! Charts as data, which display as SVG.

mod axis;
mod bars;
mod lines;

use std::fmt::{self, Formatter};

use serde::{Deserialize, Serialize};

pub(crate) use self::axis::{Axis, Unit};
pub(crate) use self::bars::{Bar, Bars};
pub(crate) use self::lines::{Lines, Series};
use super::Run;
use super::text::Xml;
use crate::units::{per_second, time};

const WIDTH: f64 = 860.0;
const RIGHT: f64 = WIDTH - 40.0;
const TOP: f64 = 44.0;

const COLOURS: [&str; 4] = ["#0072b2", "#d55e00", "#333333", "#009e73"];
const GRID: &str = "#e1e4e8";

#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct Chart {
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
    pub(crate) fn lines(title: impl Into<String>, lines: Lines) -> Self {
        Self { title: title.into(), plot: Plot::Lines(lines.into()) }
    }

    pub(crate) fn bars(title: impl Into<String>, bars: Bars) -> Self {
        Self { title: title.into(), plot: Plot::Bars(bars) }
    }

    /// The cumulative distributions of the runs' latency. Their rates are in `unit`.
    pub(crate) fn distributions(runs: &[Run], unit: &str) -> Self {
        let series = runs.iter().filter(|run| run.tally.latency.count() > 0).map(|run| {
            let times = &run.tally.latency;
            // It ends short of the maximum, which may be far to the right.
            let permilles = (0..990).step_by(5).chain(990..1000).map(f64::from);
            let points = permilles.map(|it| (times.quantile(it / 1e3), it / 10.0));
            let [p50, p99, max] = [0.5, 0.99, 1.0].map(|quantile| time(times.quantile(quantile)));
            let rate = per_second(run.tally.rate());
            Series::curve(&run.name, points)
                .with_detail(format!("{rate} {unit}, p50 {p50}, p99 {p99}, max {max}"))
        });
        let x = Axis::logarithmic("Latency, up to p99.9 (further left is faster)", Unit::Micros);
        let y = Axis::linear("Requests answered by then", Unit::Percent);
        Self::lines("Latency distribution", Lines::new(x, y, series))
    }

    fn height(&self) -> f64 {
        match &self.plot {
            Plot::Lines(lines) => lines.height(),
            Plot::Bars(bars) => bars.height(),
        }
    }
}

impl fmt::Display for Chart {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        open(f, self.height(), &self.title)?;
        heading(f, 24.0, 14.0, &self.title)?;
        match &self.plot {
            Plot::Lines(lines) => lines.draw(f)?,
            Plot::Bars(bars) => bars.draw(f)?,
        }
        writeln!(f, "</svg>")
    }
}

/// Charts one under another, as an SVG file that says what they are and where they were taken.
pub(super) struct Sheet<'a> {
    pub(super) title: &'a str,
    pub(super) caption: String,
    pub(super) charts: Vec<&'a Chart>,
}

impl fmt::Display for Sheet<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut y = 68.0;
        open(f, y + self.charts.iter().map(|chart| chart.height()).sum::<f64>(), self.title)?;
        heading(f, 32.0, 18.0, self.title)?;
        label(f, 12.0, 56.0, "start", &self.caption)?;
        for chart in &self.charts {
            writeln!(f, r#"<g transform="translate(0 {y})">{chart}</g>"#)?;
            y += chart.height();
        }
        writeln!(f, "</svg>")
    }
}

fn open(f: &mut Formatter<'_>, height: f64, title: &str) -> fmt::Result {
    write!(f, r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}""#)?;
    writeln!(f, r#" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="13">"#)?;
    writeln!(f, r#"<title>{}</title><rect width="100%" height="100%" fill="white"/>"#, Xml(title))
}

fn heading(f: &mut Formatter<'_>, y: f64, size: f64, text: &str) -> fmt::Result {
    // A long URL shrinks it, within reason. A bold letter is about 0.62 em wide.
    let size = (RIGHT / (0.62 * text.len() as f64)).clamp(9.0, size);
    let text = Xml(text);
    writeln!(f, r#"<text x="12" y="{y}" font-size="{size:.1}" font-weight="bold">{text}</text>"#)
}

fn label(f: &mut Formatter<'_>, x: f64, y: f64, anchor: &str, text: &str) -> fmt::Result {
    writeln!(f, r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}">{}</text>"#, Xml(text))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::load::Tally;

    fn svg(name: &str, nanos: &[u64]) -> String {
        let mut tally = Tally { elapsed: Duration::from_secs(1), ..Tally::default() };
        nanos.iter().for_each(|&time| tally.latency.record(Duration::from_nanos(time)));
        Chart::distributions(&[Run::new(name, tally)], "req/s").to_string()
    }

    #[test]
    fn degenerate_runs_draw_finite_coordinates() {
        for nanos in [&[][..], &[0], &[1000], &[1, 3_600_000_000_000]] {
            let svg = svg("a", nanos);
            assert!(!svg.contains("NaN") && !svg.contains("inf"), "{nanos:?}");
        }
    }

    #[test]
    fn text_stays_text() {
        let svg = svg("<script>", &[1000]);
        assert!(svg.contains("&lt;script&gt;") && !svg.contains("<script"));
    }
}
