//! An axis, and the round numbers along it.

use std::ops::Range;

use plotters::coord::ranged1d::{KeyPointHint, NoDefaultFormatting, Ranged, ValueFormatter};
use serde::{Deserialize, Serialize};

use crate::units;

/// A logarithmic axis with more ticks than this keeps only its powers of ten.
const MAX_TICKS: usize = 10;
/// A linear axis has at most about this many steps.
const MAX_STEPS: f64 = 7.0;

/// What an axis is called, and how it spaces its values.
#[derive(Debug, Deserialize, Serialize)]
pub struct Axis {
    pub(super) label: String,
    pub(super) unit: Unit,
    logarithmic: bool,
}

/// What values are counted in.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
#[expect(missing_docs, reason = "the names say it all")]
pub enum Unit {
    Number,
    Percent,
    Micros,
    Bytes,
    BytesPerSecond,
}

/// An axis that has been fitted to its values. plotters' own logarithmic axis marks only powers of
/// ten, and latencies often span less than one.
pub(super) struct Scale<'a> {
    axis: &'a Axis,
    /// At least two, rising.
    ticks: Vec<f64>,
}

impl Axis {
    /// An axis that includes zero.
    pub fn linear(label: &str, unit: Unit) -> Self {
        Self { label: label.into(), unit, logarithmic: false }
    }

    /// An axis for values above zero.
    pub fn logarithmic(label: &str, unit: Unit) -> Self {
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
            let least = least.min(0.0);
            let most = most.max(0.0);
            let step = (round_numbers(&[1.0, 2.0, 5.0]).into_iter())
                .find(|step| step * MAX_STEPS >= most - least)
                .unwrap_or(1.0);
            enclosing((-8..=8).map(|count| f64::from(count) * step).collect(), least, most)
        };
        Scale { axis: self, ticks }
    }
}

impl Ranged for Scale<'_> {
    type FormatOption = NoDefaultFormatting;
    type ValueType = f64;

    #[expect(clippy::cast_possible_truncation, reason = "the result is between the two pixels")]
    fn map(&self, value: &f64, (from, to): (i32, i32)) -> i32 {
        let Range { start, end } = self.range();
        let value = value.clamp(start, end);
        let fraction = match self.axis.logarithmic {
            true => (value / start).log(end / start),
            false => (value - start) / (end - start),
        };
        from + (f64::from(to - from) * fraction).round() as i32
    }

    fn key_points<Hint: KeyPointHint>(&self, _: Hint) -> Vec<f64> {
        self.ticks.clone()
    }

    fn range(&self) -> Range<f64> {
        self.ticks[0]..self.ticks[self.ticks.len() - 1]
    }
}

impl ValueFormatter<f64> for Scale<'_> {
    fn format_ext(&self, value: &f64) -> String {
        self.axis.unit.write(*value)
    }
}

impl Unit {
    /// Writes a value with no zeros after its point.
    pub fn write(self, value: f64) -> String {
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
        let scale = axis.fit(values.iter().copied());
        scale.ticks.iter().map(|tick| scale.format_ext(tick)).collect()
    }

    #[test]
    fn a_logarithmic_axis_encloses_the_values() {
        let axis = Axis::logarithmic("", Unit::Micros);
        let expected = ["100 µs", "200 µs", "500 µs", "1 ms", "2 ms", "5 ms", "10 ms"];
        assert_eq!(marks(&axis, &[150.0, 7e3]), expected);
        assert_eq!(axis.fit([150.0, 7e3].into_iter()).map(&1e3, (100, 300)), 200);
        assert_eq!(marks(&axis, &[1e3, 1e7]), ["1 ms", "10 ms", "100 ms", "1 s", "10 s"]);
    }

    #[test]
    fn a_linear_axis_includes_zero() {
        let axis = Axis::linear("", Unit::Percent);
        assert_eq!(marks(&axis, &[-17.0, -12.0]), ["-20%", "-15%", "-10%", "-5%", "0%"]);
    }
}
