//! Named tallies, and what is wrong with them.

use crate::error::Error;
use crate::load::Tally;

/// One thing that was measured.
#[derive(Debug)]
pub(crate) struct Run {
    pub(crate) name: String,
    pub(crate) tally: Tally,
}

impl Run {
    pub(crate) fn new(name: impl Into<String>, tally: Tally) -> Self {
        Self { name: name.into(), tally }
    }

    pub(crate) fn all(names: &[&str], tallies: impl IntoIterator<Item = Tally>) -> Vec<Self> {
        names.iter().zip(tallies).map(|(&name, tally)| Self::new(name, tally)).collect()
    }

    /// This run's rate as a multiple of `base`'s, if that has one.
    pub(crate) fn ratio_to(&self, base: &Self) -> Option<f64> {
        Some(self.tally.rate() / base.tally.rate()).filter(|ratio| ratio.is_finite())
    }
}

/// A name as a JSON key.
pub(crate) fn key(name: &str) -> String {
    name.to_ascii_lowercase().replace(' ', "_")
}

/// Fails, with every reason, if any request did or if a run has nothing to show.
pub(crate) fn verdict(runs: &[Run]) -> Result<(), Error> {
    let complaints: Vec<_> = (runs.iter())
        .filter_map(|run| Some(format!("{}: {}", run.name, complaint(&run.tally)?)))
        .collect();
    if complaints.is_empty() { Ok(()) } else { Err(Error::Failed(complaints.join("; "))) }
}

/// What is wrong, if any request failed or none succeeded.
pub(crate) fn complaint(tally: &Tally) -> Option<String> {
    let reasons: Vec<_> =
        tally.failures.iter().map(|(reason, count)| format!("{reason} ({count})")).collect();
    match (tally.errors(), tally.requests()) {
        (0, _) if tally.latency.count() > 0 => None,
        (0, requests) => Some(format!("none of {requests} requests succeeded")),
        (errors, requests) => {
            Some(format!("{errors} of {requests} requests failed: {}", reasons.join(", ")))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_that_was_only_turned_away_fails() {
        let runs = Run::all(&["plain"], vec![Tally { busy: 3, ..Tally::default() }]);
        assert_eq!(verdict(&runs).unwrap_err().to_string(), "plain: none of 3 requests succeeded");
    }
}
