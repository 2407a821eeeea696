//! Series of points against two axes.

use std::fmt::{self, Formatter};

use serde::{Deserialize, Serialize};

use super::{Axis, COLOURS, GRID, RIGHT, TOP, label};

const LEFT: f64 = 104.0;
const BOTTOM: f64 = 304.0;
const LEGEND_TOP: f64 = BOTTOM + 74.0;
const LEGEND_STEP: f64 = 22.0;

/// They tell the series apart in grey, and to colour-blind readers.
const DASHES: [&str; 4] = ["none", "9 4", "2 3", "9 3 2 3"];

#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct Lines {
    x: Axis,
    y: Axis,
    series: Vec<Series>,
    /// A place on the horizontal axis to point out, and its name.
    marker: Option<(f64, String)>,
}

#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct Series {
    name: String,
    /// More words for the legend.
    detail: Option<String>,
    points: Vec<(f64, f64)>,
    joined: bool,
    dotted: bool,
}

impl Series {
    /// A line, without its points.
    pub(crate) fn curve(name: &str, points: impl IntoIterator<Item = (f64, f64)>) -> Self {
        let points = points.into_iter().filter(|(x, y)| x.is_finite() && y.is_finite()).collect();
        Self { name: name.into(), detail: None, points, joined: true, dotted: false }
    }

    /// A few measurements, joined by a line.
    pub(crate) fn steps(name: &str, points: impl IntoIterator<Item = (f64, f64)>) -> Self {
        Self { dotted: true, ..Self::curve(name, points) }
    }

    /// Measurements that no line should join.
    pub(crate) fn scatter(name: &str, points: impl IntoIterator<Item = (f64, f64)>) -> Self {
        Self { joined: false, ..Self::steps(name, points) }
    }

    pub(crate) fn with_detail(self, detail: String) -> Self {
        Self { detail: Some(detail), ..self }
    }

    /// Draws these points, which are in pixels, with the `index`th pen.
    fn draw(&self, f: &mut Formatter<'_>, index: usize, points: &[(f64, f64)]) -> fmt::Result {
        let (colour, dashes) = (COLOURS[index % COLOURS.len()], DASHES[index % DASHES.len()]);
        if self.joined {
            write!(f, r#"<polyline fill="none" stroke="{colour}" stroke-width="2.2""#)?;
            write!(f, r#" stroke-dasharray="{dashes}" points=""#)?;
            points.iter().try_for_each(|(x, y)| write!(f, "{x:.1},{y:.1} "))?;
            writeln!(f, r#""/>"#)?;
        }
        for (x, y) in points.iter().filter(|_| self.dotted) {
            writeln!(f, r#"<circle cx="{x:.1}" cy="{y:.1}" r="3.2" fill="{colour}"/>"#)?;
        }
        Ok(())
    }
}

impl Lines {
    pub(crate) fn new(x: Axis, y: Axis, series: impl IntoIterator<Item = Series>) -> Self {
        Self { x, y, series: series.into_iter().collect(), marker: None }
    }

    pub(crate) fn with_marker(self, marker: Option<(f64, String)>) -> Self {
        Self { marker, ..self }
    }

    pub(super) fn height(&self) -> f64 {
        LEGEND_TOP + LEGEND_STEP * self.series.len().div_ceil(self.legend_columns()) as f64
    }

    pub(super) fn draw(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let points = || self.series.iter().flat_map(|series| &series.points);
        let across = self.x.fit(points().map(|point| point.0));
        let up = self.y.fit(points().map(|point| point.1));
        let x = |value| LEFT + (RIGHT - LEFT) * across.fraction(value);
        let y = |fraction| BOTTOM - (BOTTOM - TOP) * fraction;

        across.draw_below(f, LEFT, BOTTOM)?;
        for (fraction, text) in up.marks() {
            writeln!(f, r#"<path stroke="{GRID}" d="M{LEFT} {:.1}H{RIGHT}"/>"#, y(fraction))?;
            label(f, LEFT - 8.0, y(fraction) + 4.0, "end", &text)?;
        }
        writeln!(f, r#"<g transform="rotate(-90)">"#)?;
        label(f, -TOP.midpoint(BOTTOM), 22.0, "middle", &self.y.label)?;
        writeln!(f, "</g>")?;

        if let Some((value, name)) = &self.marker {
            let x = x(*value);
            writeln!(
                f,
                r#"<path stroke="black" stroke-dasharray="4 4" d="M{x:.1} {TOP}V{BOTTOM}"/>"#
            )?;
            label(f, x.min(RIGHT - 20.0), TOP - 6.0, "middle", name)?;
        }
        for (index, series) in self.series.iter().enumerate() {
            let pixels = series.points.iter().map(|point| (x(point.0), y(up.fraction(point.1))));
            series.draw(f, index, &pixels.collect::<Vec<_>>())?;
            self.draw_key(f, index, series)?;
        }
        Ok(())
    }

    fn draw_key(&self, f: &mut Formatter<'_>, index: usize, series: &Series) -> fmt::Result {
        let columns = self.legend_columns();
        let x = LEFT + (RIGHT - LEFT) * (index % columns) as f64 / columns as f64;
        let y = LEGEND_TOP + LEGEND_STEP * (index / columns) as f64;
        series.draw(f, index, &[(x, y - 4.0), (x + 32.0, y - 4.0)])?;
        label(f, x + 42.0, y, "start", &series.name)?;
        series.detail.iter().try_for_each(|detail| label(f, x + 130.0, y, "start", detail))
    }

    fn legend_columns(&self) -> usize {
        if self.series.iter().any(|series| series.detail.is_some()) { 1 } else { 4 }
    }
}
