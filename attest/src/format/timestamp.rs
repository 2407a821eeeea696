use std::fmt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// A moment between 1970 and the end of 9999, to the millisecond. It prints as RFC 3339.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timestamp(u64);

impl Timestamp {
    /// The last moment that RFC 3339 and X.509 can express.
    const MAX: Self = Self(253_402_300_799_999);

    /// Milliseconds since the Unix epoch.
    pub fn unix_millis(self) -> u64 {
        self.0
    }

    pub(crate) fn from_unix_millis(millis: u64) -> Option<Self> {
        (millis <= Self::MAX.0).then_some(Self(millis))
    }

    pub(crate) fn after_epoch(elapsed: Duration) -> Self {
        let millis = u64::try_from(elapsed.as_millis()).ok();
        millis.and_then(Self::from_unix_millis).unwrap_or(Self::MAX)
    }

    /// How long after `earlier` this is, or zero.
    pub(crate) fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }

    /// Drops the milliseconds, which certificates do not have.
    pub(crate) fn whole_second(self) -> Self {
        Self(self.0 - self.0 % 1000)
    }
}

/// Times outside the range become its nearer end.
impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        Self::after_epoch(time.duration_since(UNIX_EPOCH).unwrap_or_default())
    }
}

impl From<Timestamp> for SystemTime {
    fn from(time: Timestamp) -> Self {
        UNIX_EPOCH + Duration::from_millis(time.0)
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_rfc3339_seconds((*self).into()).fmt(f)
    }
}

impl fmt::Debug for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", humantime::format_rfc3339_millis((*self).into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_clock_reading_prints() {
        let far = Duration::from_secs(1 << 50);
        let print = |time| Timestamp::from(time).to_string();
        assert_eq!(print(UNIX_EPOCH - far), "1970-01-01T00:00:00Z");
        assert_eq!(print(UNIX_EPOCH + far), "9999-12-31T23:59:59Z");
    }
}
