//! The verdicts as an SVG chart: a bar for each ratio, and a tick at its target.

use super::targets::{FOOTNOTE, Verdict};

const WIDTH: f64 = 1000.0;
const TOP: f64 = 84.0;
const ROW: f64 = 26.0;

/// Where the bars start, and the width of a ratio of 1.
const LEFT: f64 = 340.0;
const SCALE: f64 = 150.0;

/// Longer bars are cut here.
const LARGEST_RATIO: f64 = 2.0;

pub(super) fn draw(verdicts: &[Verdict]) -> String {
    let (mut rows, mut y) = (String::new(), TOP);
    for verdict in verdicts {
        rows += &row(verdict, y);
        y += ROW;
    }
    let (parity, height) = (LEFT + SCALE, y + 64.0);
    let title = "Vestibule as a ratio of the best peer, or of direct";
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="13">
<title>{title}</title><rect width="100%" height="100%" fill="white"/>
<text x="24" y="34" font-size="18" font-weight="bold">{title}</text>
<text x="24" y="58">Simulated, not Nitro. The black tick is the target: a floor for rates, and a ceiling for latency and CPU.</text>
{rows}<path stroke="#888" stroke-dasharray="2 3" d="M{parity} {TOP}V{y}"/>
<text x="{parity}" y="{}" text-anchor="middle">1.00</text>
<text x="24" y="{}">{FOOTNOTE}</text>
</svg>
"##,
        y + 16.0,
        y + 44.0,
    )
}

fn row(verdict: &Verdict, y: f64) -> String {
    let Verdict { subject, ratio, rival, target, .. } = verdict;
    let (colour, outcome) =
        if verdict.is_met() { ("#0072b2", "met") } else { ("#e69f00", "missed") };
    let (length, tick) = (ratio.min(LARGEST_RATIO) * SCALE, LEFT + target * SCALE);
    let (before, after) = (LEFT - 10.0, LEFT + LARGEST_RATIO * SCALE + 10.0);
    format!(
        r#"<g transform="translate(0 {y})"><text x="{before}" y="17" text-anchor="end">{subject}</text>
<rect x="{LEFT}" y="4" width="{length:.1}" height="18" fill="{colour}"/><path stroke="black" stroke-width="2" d="M{tick:.1} 1v24"/>
<text x="{after}" y="17">{ratio:.2} of {rival} ({} {outcome})</text></g>
"#,
        verdict.goal(),
    )
}
