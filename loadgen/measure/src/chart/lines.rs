//! Series of points against two axes.

use plotters::element::DashedPathElement;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};
use serde::{Deserialize, Serialize};

use super::{
    Area, Axis, COLOURS, Drawn, FONT, GRID, RIGHT_MARGIN, TITLE_HEIGHT, X_LABELS_HEIGHT,
    rows_height,
};

// In pixels.
const PLOT_HEIGHT: u32 = 366;
const Y_LABELS_WIDTH: u32 = 96;
const LEGEND_ROW_HEIGHT: u32 = 22;

/// Each series' dash and gap. They tell the series apart in grey, and to colour-blind readers.
const DASHES: [(u32, u32); 4] = [(100_000, 0), (10, 5), (3, 3), (18, 5)];

/// A plot of series, with a legend below it.
#[derive(Debug, Deserialize, Serialize)]
pub struct Lines {
    x: Axis,
    y: Axis,
    series: Vec<Series>,
    marker: Option<(f64, String)>,
}

/// Named points.
#[derive(Debug, Deserialize, Serialize)]
pub struct Series {
    name: String,
    detail: Option<String>,
    points: Vec<(f64, f64)>,
    joined: bool,
    dotted: bool,
}

impl Series {
    /// A line, without its points.
    pub fn curve(name: &str, points: impl IntoIterator<Item = (f64, f64)>) -> Self {
        let points = points.into_iter().filter(|(x, y)| x.is_finite() && y.is_finite()).collect();
        Self { name: name.into(), detail: None, points, joined: true, dotted: false }
    }

    /// A few measurements, joined by a line.
    pub fn steps(name: &str, points: impl IntoIterator<Item = (f64, f64)>) -> Self {
        Self { dotted: true, ..Self::curve(name, points) }
    }

    /// Measurements that no line should join.
    pub fn scatter(name: &str, points: impl IntoIterator<Item = (f64, f64)>) -> Self {
        Self { joined: false, ..Self::steps(name, points) }
    }

    /// Adds words to its entry in the legend.
    pub fn with_detail(self, detail: String) -> Self {
        Self { detail: Some(detail), ..self }
    }

    /// Draws `pixels` in the style of the series at `index`.
    fn draw(&self, screen: &Area<'_>, index: usize, pixels: &[(i32, i32)]) -> Drawn {
        let colour = COLOURS[index % COLOURS.len()];
        let (dash, gap) = DASHES[index % DASHES.len()];
        if self.joined {
            let line = DashedPathElement::new(pixels.to_vec(), dash, gap, colour.stroke_width(2));
            screen.draw(&line)?;
        }
        let mut dots = pixels.iter().filter(|_| self.dotted);
        dots.try_for_each(|&centre| screen.draw(&Circle::new(centre, 3, colour.filled())))
    }
}

impl Lines {
    /// Fits both axes to the series.
    pub fn new(x: Axis, y: Axis, series: impl IntoIterator<Item = Series>) -> Self {
        Self { x, y, series: series.into_iter().collect(), marker: None }
    }

    /// Points out a place on the horizontal axis, with its name.
    pub fn with_marker(self, marker: Option<(f64, String)>) -> Self {
        Self { marker, ..self }
    }

    pub(super) fn height(&self) -> u32 {
        PLOT_HEIGHT + rows_height(self.legend_rows(), LEGEND_ROW_HEIGHT) + 12
    }

    pub(super) fn draw(&self, area: &Area<'_>) -> Drawn {
        let points = || self.series.iter().flat_map(|series| &series.points);
        let (above, legend) = area.split_vertically(PLOT_HEIGHT);
        let mut plot = ChartBuilder::on(&above)
            .margin(10)
            .margin_top(TITLE_HEIGHT)
            .margin_right(RIGHT_MARGIN)
            .x_label_area_size(X_LABELS_HEIGHT)
            .y_label_area_size(Y_LABELS_WIDTH)
            .build_cartesian_2d(
                self.x.fit(points().map(|point| point.0)),
                self.y.fit(points().map(|point| point.1)),
            )?;
        let mut mesh = plot.configure_mesh();
        mesh.x_desc(&self.x.label).y_desc(&self.y.label).label_style(FONT);
        mesh.bold_line_style(GRID).light_line_style(TRANSPARENT).draw()?;

        if let Some((x, name)) = &self.marker {
            let ends = [(*x, f64::MIN), (*x, f64::MAX)];
            let style = TextStyle::from(FONT).pos(Pos::new(HPos::Center, VPos::Bottom));
            plot.plotting_area().draw(&DashedPathElement::new(ends, 4, 4, BLACK))?;
            plot.plotting_area().draw(&Text::new(name.as_str(), ends[1], style))?;
        }
        let legend = legend.margin(0, 12, Y_LABELS_WIDTH + 10, RIGHT_MARGIN);
        let keys = legend.split_evenly((self.legend_rows(), self.legend_columns()));
        for (index, (series, key)) in self.series.iter().zip(keys).enumerate() {
            let pixels = series.points.iter().map(|point| plot.backend_coord(point));
            series.draw(&area.use_screen_coord(), index, &Vec::from_iter(pixels))?;
            series.draw(&key, index, &[(4, 11), (36, 11)])?;
            key.draw(&Text::new(series.name.as_str(), (46, 6), FONT))?;
            key.draw(&Text::new(series.detail.as_deref().unwrap_or_default(), (134, 6), FONT))?;
        }
        Ok(())
    }

    fn legend_rows(&self) -> usize {
        self.series.len().div_ceil(self.legend_columns()).max(1)
    }

    fn legend_columns(&self) -> usize {
        if self.series.iter().any(|series| series.detail.is_some()) { 1 } else { 4 }
    }
}
