//! When to renew a certificate: when the CA advises it by ARI (RFC 9773), or else by its age.

use std::ops::Range;
use std::time::{Duration, Instant, SystemTime};

use instant_acme::CertificateIdentifier;
use serde_json::Value;
use vestibule_attest::Sha256;
use vestibule_attest::server::EnclaveKey;
use x509_cert::der::Decode;
use x509_cert::ext::pkix::AuthorityKeyIdentifier;

use super::client::{CaClient, retry_after};
use crate::boxed::BoxError;

const SHORTEST_PERIOD: Duration = Duration::from_secs(60);
const USUAL_PERIOD: Duration = Duration::from_secs(3600);
const LONGEST_PERIOD: Duration = Duration::from_secs(24 * 3600);

/// What the CA has said about one port's certificate.
#[derive(Default)]
pub(super) struct Renewal {
    certificate: Option<CertificateIdentifier<'static>>,
    advised: Option<SystemTime>,
    next_question: Option<Instant>,
}

impl Renewal {
    pub(super) fn is_due(&self, key: &EnclaveKey) -> bool {
        let advised = self.replaces(key).and(self.advised);
        key.issued().is_none_or(|validity| SystemTime::now() >= renewal_time(&validity, advised))
    }

    /// The identifier of `key`'s certificate, if the CA knows it.
    pub(super) fn replaces(&self, key: &EnclaveKey) -> Option<CertificateIdentifier<'static>> {
        self.advised.and(identify(key)).filter(|it| Some(it) == self.certificate.as_ref())
    }

    /// Asks the CA, if the certificate is new or the CA wanted to be asked again by now.
    pub(super) async fn refresh(&mut self, key: &EnclaveKey, ca: &CaClient, directory: &str) {
        let certificate = identify(key);
        if certificate != self.certificate {
            *self = Self { certificate, ..Self::default() };
        }
        let is_time = self.next_question.is_none_or(|time| time <= Instant::now());
        let Some(certificate) = self.certificate.as_ref().filter(|_| is_time) else { return };
        let period = match ask(ca, directory, &certificate.to_string()).await {
            Ok((advised, period)) => {
                self.advised = advised;
                period
            }
            Err(error) => {
                tracing::warn!("ACME: no advice on when to renew: {error}");
                ca.refusal().max(Some(USUAL_PERIOD))
            }
        };
        let period = period.unwrap_or(USUAL_PERIOD).clamp(SHORTEST_PERIOD, LONGEST_PERIOD);
        self.next_question = Some(Instant::now() + period);
    }
}

/// When to renew, if the CA gives advice, and how soon to ask again.
async fn ask(
    ca: &CaClient,
    directory: &str,
    certificate: &str,
) -> Result<(Option<SystemTime>, Option<Duration>), BoxError> {
    let directory = ca.get(directory).await?;
    let Some(url) = directory.body()["renewalInfo"].as_str() else {
        return Ok((None, Some(LONGEST_PERIOD)));
    };
    let reply = ca.get(&format!("{}/{certificate}", url.trim_end_matches('/'))).await?;
    let time = choose(reply.body(), certificate).ok_or("the CA's window is not valid")?;
    Ok((Some(time), retry_after(reply.headers(), SystemTime::now())))
}

/// A time in the CA's window. It is as good as random, and the whole fleet chooses the same.
fn choose(advice: &Value, certificate: &str) -> Option<SystemTime> {
    let time = |name| humantime::parse_rfc3339(advice["suggestedWindow"][name].as_str()?).ok();
    let (start, end) = (time("start")?, time("end")?);
    let share = Sha256::of(certificate.as_bytes()).0[0];
    Some(start + end.duration_since(start).ok()? / 256 * share.into())
}

fn identify(key: &EnclaveKey) -> Option<CertificateIdentifier<'static>> {
    key.issued().and_then(|_| identifier(key.chain().first()?))
}

fn identifier(certificate: &[u8]) -> Option<CertificateIdentifier<'static>> {
    let certificate = x509_cert::Certificate::from_der(certificate).ok()?;
    let fields = certificate.tbs_certificate();
    let (_, issuer) = fields.get_extension::<AuthorityKeyIdentifier>().ok()??;
    let (issuer, serial) = (issuer.key_identifier?, fields.serial_number());
    Some(CertificateIdentifier::new(issuer.as_bytes().into(), serial.as_bytes().into()))
}

/// With no advice, a third of its life is left, as Let's Encrypt asks. No advice leaves under a tenth.
fn renewal_time(validity: &Range<SystemTime>, advised: Option<SystemTime>) -> SystemTime {
    let life = validity.end.duration_since(validity.start).unwrap_or_default();
    advised.map_or(validity.end - life / 3, |time| time.min(validity.end - life / 10))
}

#[cfg(test)]
mod tests {
    use rcgen::{CertificateParams, KeyIdMethod, KeyPair};
    use serde_json::json;

    use super::*;

    fn day(count: u64) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_secs(count * 86_400)
    }

    #[test]
    fn a_90_day_certificate_is_renewed_on_day_60_or_as_advised_up_to_day_81() {
        let renewed = |advised: Option<u64>| renewal_time(&(day(10)..day(100)), advised.map(day));
        assert_eq!([None, Some(1), Some(80), Some(200)].map(renewed), [70, 1, 80, 91].map(day));
    }

    #[test]
    fn a_time_is_chosen_inside_a_valid_window() {
        let window = |start, end| json!({"suggestedWindow": {"start": start, "end": end}});
        let (early, late) = ("1970-01-02T00:00:00Z", "1970-01-04T00:00:00.000Z");
        let [first, second] = ["a", "b"].map(|it| choose(&window(early, late), it).unwrap());
        assert!(first != second && [first, second].iter().all(|it| (day(1)..day(3)).contains(it)));
        assert_eq!(choose(&window(late, early), "a"), None);
    }

    #[test]
    fn the_identifier_is_that_of_the_rfcs_example() {
        let mut params = CertificateParams::default();
        let issuer = hex::decode("69885B6B87464041E1B37B847BA0AE2CDE01C8D4").unwrap();
        params.key_identifier_method = KeyIdMethod::PreSpecified(issuer);
        params.use_authority_key_identifier_extension = true;
        params.serial_number = Some(0x8765_4321.into());
        let certificate = params.self_signed(&KeyPair::generate().unwrap()).unwrap();
        let identifier = identifier(certificate.der()).unwrap();
        assert_eq!(identifier.to_string(), "aYhba4dGQEHhs3uEe6CuLN4ByNQ.AIdlQyE");
    }
}
