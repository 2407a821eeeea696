//! One run's figures, as the JSON has them.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::load::{Distribution, Tally};

#[derive(Debug, Serialize)]
pub(crate) struct Summary<'a> {
    requests: u64,
    successes: u64,
    errors: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    unsent: Option<u64>,
    errors_by_reason: &'a BTreeMap<String, u64>,
    seconds: f64,
    requests_per_second: f64,
    latency_us: Option<Times>,
    #[serde(skip_serializing_if = "Option::is_none")]
    generator_lag_us: Option<Times>,
    generator_load: f64,
    generator_limited: bool,
}

impl<'a> From<&'a Tally> for Summary<'a> {
    fn from(tally: &'a Tally) -> Self {
        Self {
            requests: tally.requests(),
            successes: tally.latency.count(),
            errors: tally.errors(),
            unsent: Some(tally.unsent).filter(|&count| count > 0),
            errors_by_reason: &tally.failures,
            seconds: tally.elapsed.as_secs_f64(),
            requests_per_second: tally.rate(),
            latency_us: Times::of(&tally.latency),
            generator_lag_us: Times::of(&tally.lag),
            generator_load: tally.generator_load(),
            generator_limited: tally.generator_limit().is_some(),
        }
    }
}

#[derive(Debug, Serialize)]
struct Times {
    mean: f64,
    stddev: f64,
    p50: f64,
    p90: f64,
    p99: f64,
    p999: f64,
    max: f64,
}

impl Times {
    /// No samples give no times: a zero would look like a very fast server.
    fn of(times: &Distribution) -> Option<Self> {
        (times.count() > 0).then(|| Self {
            mean: times.mean(),
            stddev: times.standard_deviation(),
            p50: times.quantile(0.5),
            p90: times.quantile(0.9),
            p99: times.quantile(0.99),
            p999: times.quantile(0.999),
            max: times.quantile(1.0),
        })
    }
}
