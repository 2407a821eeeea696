//! What Vestibule's load generator and its benchmarks share: measurement in interleaved [`rounds`]
//! of [`turns`], robust [`stats`], [`units`] and SVG [`chart`]s. Its API may change in any release.

pub mod chart;
pub mod rounds;
pub mod stats;
pub mod turns;
pub mod units;
