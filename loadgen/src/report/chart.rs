//! The latency distributions of several runs, as one SVG.

use std::fmt::{self, Formatter, Write};

use super::{Environment, Run};
use crate::load::Distribution;
use crate::units::{grouped, time};

const WIDTH: f64 = 860.0;
const LEFT: f64 = 76.0;
const RIGHT: f64 = WIDTH - 36.0;
const TOP: f64 = 84.0;
const BOTTOM: f64 = 404.0;
const LEGEND_TOP: f64 = BOTTOM + 80.0;
const LEGEND_STEP: f64 = 22.0;

/// Points on each curve. It ends one step short of the maximum, which may be far to the right.
const STEPS: u32 = 1000;

/// Colours and dashes, which tell the curves apart in grey and to colour-blind readers too.
const PENS: [(&str, &str); 3] = [("#0072b2", "none"), ("#d55e00", "9 4"), ("#333333", "2 3")];

/// Cumulative distributions of latency on a logarithmic axis. It displays as SVG.
#[derive(Debug)]
pub(crate) struct Chart<'a> {
    pub(crate) title: &'a str,
    pub(crate) environment: &'a Environment,
    /// The unit of the runs' rates.
    pub(crate) unit: &'a str,
    pub(crate) runs: &'a [Run],
}

impl fmt::Display for Chart<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let runs = || {
            self.runs
                .iter()
                .zip(PENS.iter().cycle())
                .filter(|(run, _)| run.tally.latency.count() > 0)
        };
        let axis = Axis::around(runs().map(|(run, _)| &run.tally.latency));
        let height = LEGEND_TOP + LEGEND_STEP * runs().count() as f64;
        let title = Text(self.title);
        // A long URL shrinks the title, within reason. A bold letter is about 0.6 em wide.
        let size = ((RIGHT - LEFT) / (0.6 * self.title.len() as f64)).clamp(9.0, 18.0);

        writeln!(
            f,
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}""#
        )?;
        writeln!(f, r#" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="13">"#)?;
        writeln!(f, r#"<title>{title}</title><rect width="100%" height="100%" fill="white"/>"#)?;
        writeln!(
            f,
            r#"<text x="{LEFT}" y="34" font-size="{size:.1}" font-weight="bold">{title}</text>"#
        )?;
        label(f, LEFT, 58.0, "start", Text(&self.environment.to_string()))?;
        axis.draw(f)?;
        for (row, (run, (colour, dashes))) in runs().enumerate() {
            let y = LEGEND_TOP + LEGEND_STEP * row as f64;
            write!(f, r#"<path fill="none" stroke="{colour}" stroke-width="2.2""#)?;
            write!(f, r#" stroke-dasharray="{dashes}" d="M{LEFT} {}h40"#, y - 4.0)?;
            axis.trace(f, &run.tally.latency)?;
            writeln!(f, r#""/>"#)?;
            self.legend_row(f, run, y)?;
        }
        writeln!(f, "</svg>")
    }
}

impl Chart<'_> {
    fn legend_row(&self, f: &mut Formatter<'_>, run: &Run, y: f64) -> fmt::Result {
        let rate = format!("{} {}", grouped(run.tally.rate().round()), self.unit);
        label(f, LEFT + 52.0, y, "start", Text(run.name))?;
        label(f, LEFT + 260.0, y, "end", Text(&rate))?;
        for (x, name, quantile) in [(310.0, "p50", 0.5), (440.0, "p99", 0.99), (570.0, "max", 1.0)]
        {
            let figure = format!("{name} {}", time(run.tally.latency.quantile(quantile)));
            label(f, LEFT + x, y, "start", Text(&figure))?;
        }
        Ok(())
    }
}

/// The latency axis, in microseconds. Its ticks are 1, 2 and 5 times the powers of ten.
struct Axis {
    ticks: Vec<f64>,
}

impl Axis {
    fn around<'a>(distributions: impl Iterator<Item = &'a Distribution>) -> Self {
        let (least, most) = distributions
            .map(|times| (times.quantile(0.0), times.quantile(fraction(STEPS - 1))))
            .reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
            .unwrap_or((1e2, 1e4));
        let all: Vec<_> =
            (0..12).flat_map(|power| [1.0, 2.0, 5.0].map(|m| m * 10f64.powi(power))).collect();
        let first = all.iter().rposition(|&tick| tick < least).unwrap_or(0);
        let last = all.iter().position(|&tick| tick > most).unwrap_or(all.len() - 1);
        Self { ticks: all[first..=last.max(1)].to_vec() }
    }

    fn x(&self, micros: f64) -> f64 {
        let (first, last) = (self.ticks[0], self.ticks[self.ticks.len() - 1]);
        LEFT + (RIGHT - LEFT) * (micros.max(first) / first).log(last / first)
    }

    fn draw(&self, f: &mut Formatter<'_>) -> fmt::Result {
        const MAX_LABELS: usize = 13;
        let crowded = self.ticks.len() > MAX_LABELS;
        for &tick in &self.ticks {
            let x = self.x(tick);
            writeln!(f, r##"<path stroke="#ddd" d="M{x:.1} {TOP}V{BOTTOM}"/>"##)?;
            if !crowded || tick.to_string().starts_with('1') {
                let text = time(tick).replace(".00 ", " ").replace(".0 ", " ");
                label(f, x, BOTTOM + 20.0, "middle", Text(&text))?;
            }
        }
        for percent in [0, 25, 50, 75, 100] {
            let y = y(f64::from(percent) / 100.0);
            writeln!(f, r##"<path stroke="#ddd" d="M{LEFT} {y}H{RIGHT}"/>"##)?;
            label(f, LEFT - 8.0, y + 4.0, "end", Text(&format!("{percent}%")))?;
        }
        let caption = Text("Latency, up to p99.9 (logarithmic; further left is faster)");
        label(f, f64::midpoint(LEFT, RIGHT), BOTTOM + 44.0, "middle", caption)?;
        writeln!(f, r#"<g transform="rotate(-90)">"#)?;
        label(f, -f64::midpoint(TOP, BOTTOM), 24.0, "middle", Text("Requests answered by then"))?;
        writeln!(f, "</g>")
    }

    /// Writes the path commands of one curve.
    fn trace(&self, f: &mut Formatter<'_>, times: &Distribution) -> fmt::Result {
        (0..STEPS).try_for_each(|step| {
            let command = if step == 0 { 'M' } else { 'L' };
            let quantile = fraction(step);
            write!(f, "{command}{:.1} {:.1}", self.x(times.quantile(quantile)), y(quantile))
        })
    }
}

fn fraction(step: u32) -> f64 {
    f64::from(step) / f64::from(STEPS)
}

fn y(quantile: f64) -> f64 {
    BOTTOM - (BOTTOM - TOP) * quantile
}

fn label(f: &mut Formatter<'_>, x: f64, y: f64, anchor: &str, text: Text<'_>) -> fmt::Result {
    writeln!(f, r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}">{text}</text>"#)
}

/// Displays as XML character data, whatever it holds.
struct Text<'a>(&'a str);

impl fmt::Display for Text<'_> {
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

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::load::Tally;
    use crate::report::Place;

    fn tally(nanos: &[u64]) -> Tally {
        let mut tally = Tally { elapsed: Duration::from_secs(1), ..Tally::default() };
        nanos.iter().for_each(|&time| tally.latency.record(Duration::from_nanos(time)));
        tally
    }

    fn svg(title: &str, tally: Tally) -> String {
        let environment = &Environment::here(Place::Simulated, 1, None);
        Chart { title, environment, unit: "req/s", runs: &[Run { name: "a", tally }] }.to_string()
    }

    #[test]
    fn the_axis_is_logarithmic_and_encloses_the_samples() {
        let axis = Axis::around([&tally(&[150_000, 7_000_000]).latency].into_iter());
        assert_eq!(axis.ticks, [100.0, 200.0, 500.0, 1e3, 2e3, 5e3, 1e4]);
        assert!((axis.x(1e3) - f64::midpoint(LEFT, RIGHT)).abs() < 1e-6);
    }

    #[test]
    fn degenerate_runs_draw_finite_coordinates() {
        for nanos in [&[][..], &[0], &[1000], &[1, 3_600_000_000_000]] {
            let svg = svg("title", tally(nanos));
            assert!(!svg.contains("NaN") && !svg.contains("inf"), "{nanos:?}");
        }
    }

    #[test]
    fn text_stays_text() {
        let svg = svg("<script>&\0", tally(&[1000]));
        assert!(svg.contains("&lt;script&gt;&amp;\u{fffd}") && !svg.contains("<script"));
    }
}
