//! Named bars along one axis.

use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};
use serde::{Deserialize, Serialize};

use super::{Area, Axis, COLOURS, Drawn, FONT, GRID, TITLE_HEIGHT, X_LABELS_HEIGHT, rows_height};

// In pixels.
const ROW_HEIGHT: u32 = 30;
const LETTER_WIDTH: u32 = 7;
/// Leaves room for the longest bar's value.
const RIGHT_MARGIN: u32 = 70;

/// Horizontal bars, from the top down.
#[derive(Debug, Deserialize, Serialize)]
pub(super) struct Bars {
    pub(super) axis: Axis,
    pub(super) bars: Vec<Bar>,
}

/// One labelled bar.
#[derive(Debug, Deserialize, Serialize)]
pub struct Bar {
    /// The label on the left.
    pub name: String,
    /// Where the bar starts, so that bars can show phases that follow one another.
    pub start: f64,
    /// The value that it shows.
    pub length: f64,
}

impl Bars {
    pub(super) fn height(&self) -> u32 {
        TITLE_HEIGHT + rows_height(self.bars.len(), ROW_HEIGHT) + X_LABELS_HEIGHT + 8
    }

    pub(super) fn draw(&self, area: &Area<'_>) -> Drawn {
        let letters = self.bars.iter().map(|bar| bar.name.chars().count()).max().unwrap_or(0);
        let names_width = 24 + LETTER_WIDTH * u32::try_from(letters).unwrap_or(u32::MAX).min(80);
        let scale = self.axis.fit(self.bars.iter().map(|bar| bar.start + bar.length));
        let mut plot = ChartBuilder::on(area)
            .margin_top(TITLE_HEIGHT)
            .margin_left(names_width)
            .margin_right(RIGHT_MARGIN)
            .margin_bottom(8)
            .x_label_area_size(X_LABELS_HEIGHT)
            .build_cartesian_2d(scale, self.bars.len().max(1) as f64..0.0)?;
        let mut mesh = plot.configure_mesh();
        mesh.y_labels(0).x_desc(&self.axis.label).label_style(FONT);
        mesh.bold_line_style(GRID).light_line_style(TRANSPARENT).draw()?;

        let aligned = |side| TextStyle::from(FONT).pos(Pos::new(side, VPos::Center));
        for (row, bar) in self.bars.iter().enumerate() {
            let pixel = |value| plot.backend_coord(&(value, row as f64 + 0.5));
            let (start, y) = pixel(bar.start);
            let end = pixel(bar.start + bar.length).0.max(start + 1);
            let screen = area.use_screen_coord();
            screen.draw(&Rectangle::new([(start, y - 9), (end, y + 9)], COLOURS[0].filled()))?;
            let axis_x = pixel(f64::MIN).0;
            screen.draw(&Text::new(&*bar.name, (axis_x - 8, y), aligned(HPos::Right)))?;
            let value = self.axis.unit.write(bar.length);
            screen.draw(&Text::new(value, (end + 6, y), aligned(HPos::Left)))?;
        }
        Ok(())
    }
}
