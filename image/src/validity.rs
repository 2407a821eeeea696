//! The dates of a signing certificate. `nitro-cli run-enclave` refuses an image outside them.

use std::fmt;
use std::time::SystemTime;

use x509_cert::Certificate;
use x509_cert::der::DateTime;

/// When a signed image can be launched. It prints as `from DATE until DATE`, in UTC.
#[derive(Clone, Copy, Debug)]
pub struct Validity {
    not_before: DateTime,
    not_after: DateTime,
}

/// A certificate has expired, or is not valid yet.
#[derive(Debug, thiserror::Error)]
pub struct OutsideValidity {
    validity: Validity,
    now: SystemTime,
}

impl Validity {
    pub(crate) fn of(certificate: &Certificate) -> Self {
        let dates = certificate.tbs_certificate().validity();
        Self {
            not_before: dates.not_before.to_date_time(),
            not_after: dates.not_after.to_date_time(),
        }
    }

    /// Fails unless `now` lies within the dates.
    pub fn check(self, now: SystemTime) -> Result<(), OutsideValidity> {
        let is_valid = (system_time(self.not_before)..=system_time(self.not_after)).contains(&now);
        is_valid.then_some(()).ok_or(OutsideValidity { validity: self, now })
    }
}

impl fmt::Display for Validity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "from {} until {}", self.not_before, self.not_after)
    }
}

impl fmt::Display for OutsideValidity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { validity, now } = self;
        let advice = if *now < system_time(validity.not_before) {
            write!(f, "the signing certificate is not valid before {}", validity.not_before)?;
            "check this machine's clock, or wait until then"
        } else {
            write!(f, "the signing certificate expired at {}", validity.not_after)?;
            "sign with a new certificate, and put the new PCR8 in every policy that pins it"
        };
        let since_epoch = now.duration_since(SystemTime::UNIX_EPOCH).ok();
        if let Some(now) = since_epoch.and_then(|time| DateTime::from_unix_duration(time).ok()) {
            write!(f, " and it is now {now}")?;
        }
        write!(f, ", so `nitro-cli run-enclave` would refuse the image: {advice}")
    }
}

fn system_time(date: DateTime) -> SystemTime {
    SystemTime::UNIX_EPOCH + date.unix_duration()
}
