//! Named bars along one axis.

use std::fmt::{self, Formatter};

use serde::{Deserialize, Serialize};

use super::{Axis, COLOURS, RIGHT, TOP, label};

const LEFT: f64 = 150.0;
const ROW: f64 = 30.0;

#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct Bars {
    pub(crate) axis: Axis,
    pub(crate) bars: Vec<Bar>,
}

/// A bar need not start at zero, so a row of them can show phases that follow one another.
#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct Bar {
    pub(crate) name: String,
    pub(crate) start: f64,
    pub(crate) length: f64,
}

impl Bars {
    pub(super) fn height(&self) -> f64 {
        self.bottom() + 58.0
    }

    pub(super) fn draw(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let scale = self.axis.fit(self.bars.iter().map(|bar| bar.start + bar.length));
        let x = |value| LEFT + (RIGHT - LEFT) * scale.fraction(value);
        scale.draw_below(f, LEFT, self.bottom())?;
        for (row, bar) in self.bars.iter().enumerate() {
            let (from, to) = (x(bar.start), x(bar.start + bar.length));
            let y = TOP + ROW * (row as f64 + 0.5);
            write!(f, r#"<path stroke="{}" stroke-width="18""#, COLOURS[0])?;
            writeln!(f, r#" d="M{from:.1} {y}H{:.1}"/>"#, to.max(from + 1.0))?;
            label(f, LEFT - 8.0, y + 4.0, "end", &bar.name)?;
            let (x, anchor) = if to > RIGHT - 30.0 && from > LEFT + 70.0 {
                (from - 6.0, "end")
            } else {
                (to + 6.0, "start")
            };
            label(f, x, y + 4.0, anchor, &self.axis.unit.write(bar.length))?;
        }
        Ok(())
    }

    fn bottom(&self) -> f64 {
        TOP + ROW * self.bars.len() as f64
    }
}
