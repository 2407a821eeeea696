//! An axis, and the round numbers along it.

use std::fmt::{self, Formatter};

use serde::{Deserialize, Serialize};

use super::{GRID, RIGHT, TOP, label};
use crate::units;

/// A logarithmic axis with more ticks than this keeps only its powers of ten.
const MAX_TICKS: usize = 10;
/// A linear axis has at most about this many steps.
const MAX_STEPS: f64 = 7.0;

#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct Axis {
    pub(super) label: String,
    pub(super) unit: Unit,
    logarithmic: bool,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Unit {
    Number,
    Percent,
    Micros,
    Bytes,
    BytesPerSecond,
}

/// An axis that has been fitted to its values.
pub(super) struct Scale<'a> {
    axis: &'a Axis,
    /// At least two, rising.
    ticks: Vec<f64>,
}

impl Axis {
    /// An axis that takes in zero.
    pub(crate) fn linear(label: &str, unit: Unit) -> Self {
        Self { label: label.into(), unit, logarithmic: false }
    }

    pub(crate) fn logarithmic(label: &str, unit: Unit) -> Self {
        Self { label: label.into(), unit, logarithmic: true }
    }

    pub(super) fn fit(&self, values: impl Iterator<Item = f64>) -> Scale<'_> {
        let (least, most) = (values.map(|value| (value, value)))
            .reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
            .unwrap_or((1.0, 10.0));
        let ticks = if self.logarithmic {
            Some(enclosing(round_numbers(&[1.0, 2.0, 5.0]), least, most))
                .filter(|ticks| ticks.len() <= MAX_TICKS)
                .unwrap_or_else(|| enclosing(round_numbers(&[1.0]), least, most))
        } else {
            let (least, most) = (least.min(0.0), most.max(0.0));
            let step = (round_numbers(&[1.0, 2.0, 5.0]).into_iter())
                .find(|step| step * MAX_STEPS >= most - least)
                .unwrap_or(1.0);
            enclosing((-8..=8).map(|count| f64::from(count) * step).collect(), least, most)
        };
        Scale { axis: self, ticks }
    }
}

impl Scale<'_> {
    /// How far along the axis `value` is, from 0 to 1.
    pub(super) fn fraction(&self, value: f64) -> f64 {
        let (first, last) = (self.ticks[0], self.ticks[self.ticks.len() - 1]);
        let value = value.clamp(first, last);
        if self.axis.logarithmic {
            (value / first).log(last / first)
        } else {
            (value - first) / (last - first)
        }
    }

    /// Each tick's place along the axis, and its text.
    pub(super) fn marks(&self) -> impl Iterator<Item = (f64, String)> {
        self.ticks.iter().map(|&tick| (self.fraction(tick), self.axis.unit.write(tick)))
    }

    /// Draws it as the horizontal axis of a plot with these edges.
    pub(super) fn draw_below(&self, f: &mut Formatter<'_>, left: f64, bottom: f64) -> fmt::Result {
        for (fraction, text) in self.marks() {
            let x = left + (RIGHT - left) * fraction;
            writeln!(f, r#"<path stroke="{GRID}" d="M{x:.1} {TOP}V{bottom}"/>"#)?;
            label(f, x, bottom + 20.0, "middle", &text)?;
        }
        label(f, left.midpoint(RIGHT), bottom + 42.0, "middle", &self.axis.label)
    }
}

impl Unit {
    /// Writes a value with no zeros after its point.
    pub(crate) fn write(self, value: f64) -> String {
        let text = match self {
            Self::Number if value >= 1e3 => units::grouped(value.round()),
            Self::Number => format!("{value:.2}"),
            Self::Percent => return Self::Number.write(value) + "%",
            _ if value == 0.0 => "0".into(),
            Self::Micros => units::time(value),
            Self::Bytes => units::bytes(value),
            Self::BytesPerSecond => units::bytes(value) + "/s",
        };
        let (number, unit) = text.split_at(text.find(' ').unwrap_or(text.len()));
        if number.contains('.') {
            format!("{}{unit}", number.trim_end_matches('0').trim_end_matches('.'))
        } else {
            text
        }
    }
}

fn round_numbers(multiples: &[f64]) -> Vec<f64> {
    (-2..15).flat_map(|power| multiples.iter().map(move |it| it * 10f64.powi(power))).collect()
}

/// The fewest of `candidates`, but at least two, that reach from `least` to `most`.
fn enclosing(candidates: Vec<f64>, least: f64, most: f64) -> Vec<f64> {
    let end = candidates.len() - 1;
    let first = candidates.iter().rposition(|&tick| tick <= least).unwrap_or(0).min(end - 1);
    let last = candidates.iter().position(|&tick| tick >= most).unwrap_or(end);
    candidates[first..=last.max(first + 1)].to_vec()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn marks(axis: &Axis, values: &[f64]) -> Vec<String> {
        axis.fit(values.iter().copied()).marks().map(|(_, text)| text).collect()
    }

    #[test]
    fn a_logarithmic_axis_encloses_the_values() {
        let axis = Axis::logarithmic("", Unit::Micros);
        let expected = ["100 µs", "200 µs", "500 µs", "1 ms", "2 ms", "5 ms", "10 ms"];
        assert_eq!(marks(&axis, &[150.0, 7e3]), expected);
        assert!((axis.fit([150.0, 7e3].into_iter()).fraction(1e3) - 0.5).abs() < 1e-9);
        assert_eq!(marks(&axis, &[1e3, 1e7]), ["1 ms", "10 ms", "100 ms", "1 s", "10 s"]);
    }

    #[test]
    fn a_linear_axis_takes_in_zero() {
        let axis = Axis::linear("", Unit::Percent);
        assert_eq!(marks(&axis, &[-17.0, -12.0]), ["-20%", "-15%", "-10%", "-5%", "0%"]);
    }

    #[test]
    fn any_values_have_a_place() {
        for axis in [Axis::linear("", Unit::Number), Axis::logarithmic("", Unit::Bytes)] {
            for values in [&[][..], &[0.0], &[-1.0], &[f64::MAX], &[f64::MIN, f64::MAX]] {
                let scale = axis.fit(values.iter().copied());
                assert!(values.iter().all(|&it| (0.0..=1.0).contains(&scale.fraction(it))));
            }
        }
    }
}
