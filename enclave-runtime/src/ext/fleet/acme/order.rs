//! The conversation with the CA.

use std::sync::Arc;
use std::time::Duration;

use instant_acme::{
    AuthorizationStatus, CertificateIdentifier, ChallengeType, Identifier, NewOrder, Order,
    OrderStatus, RetryPolicy,
};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use vestibule_attest::server::EnclaveKey;

use super::Acme;
use super::client::CaClient;
use crate::boxed::BoxError;
use crate::ext::fleet::keys;
use crate::keys::KeySlot;

const POLLING: RetryPolicy = RetryPolicy::new().backoff(1.5).timeout(Duration::from_secs(60));

#[derive(Clone, Copy)]
enum Step {
    Open,
    Submit,
}

impl Acme {
    /// Makes a new key, and has it certified.
    pub(super) async fn order(
        &self,
        ca: &CaClient,
        slot: &Arc<KeySlot>,
        replaces: Option<CertificateIdentifier<'_>>,
    ) -> Result<EnclaveKey, BoxError> {
        let names = &slot.spec.names;
        let account = self.account(ca).await?;
        let identifiers: Vec<_> = names.iter().cloned().map(Identifier::Dns).collect();
        let plain = || NewOrder::new(&identifiers);
        let mut order = match replaces {
            None => account.new_order(&plain()).await?,
            Some(old) => match account.new_order(&plain().replaces(old)).await {
                // A CA lets only one order replace a certificate, even if that one was abandoned.
                Err(_) if ca.refusal().is_none() => account.new_order(&plain()).await?,
                order => order?,
            },
        };

        // Every enclave has all the answers before the CA is told to ask.
        self.visit_challenges(&mut order, Step::Open).await?;
        self.fleet.propagate().await;
        self.visit_challenges(&mut order, Step::Submit).await?;
        if !matches!(order.poll_ready(&POLLING).await, Ok(OrderStatus::Ready)) {
            if order.state().status == OrderStatus::Invalid {
                ca.note_refusal(Duration::ZERO);
            }
            return Err(why_not_ready(&mut order).await.into());
        }

        let key = keys::generate(slot).await?;
        order.finalize_csr(key.signing_request(names)?.der()).await?;
        let chain = order.poll_certificate(&POLLING).await?;
        let chain = CertificateDer::pem_slice_iter(chain.as_bytes()).collect::<Result<_, _>>()?;
        Ok(key.with_chain(chain)?)
    }

    async fn visit_challenges(&self, order: &mut Order, step: Step) -> Result<(), BoxError> {
        let mut authorizations = order.authorizations();
        while let Some(authorization) = authorizations.next().await {
            let mut authorization = authorization?;
            if authorization.status == AuthorizationStatus::Pending {
                let challenge = authorization.challenge(ChallengeType::TlsAlpn01);
                let mut challenge = challenge.ok_or("the CA does not offer TLS-ALPN-01")?;
                let name = challenge.identifier().to_string();
                let answer = challenge.key_authorization();
                match step {
                    Step::Open => self.open_challenge(&name, answer.digest().as_ref()),
                    Step::Submit => challenge.set_ready().await?,
                }
            }
        }
        Ok(())
    }
}

/// The CA gives its reason on the challenge, and not on the order.
async fn why_not_ready(order: &mut Order) -> String {
    let mut authorizations = order.authorizations();
    while let Some(Ok(mut authorization)) = authorizations.next().await {
        let Ok(state) = authorization.refresh().await else { continue };
        let mut problems = state.challenges.iter().filter_map(|challenge| challenge.error.as_ref());
        if let Some(problem) = problems.next() {
            return format!("the CA says {problem}");
        }
    }
    "the CA did not accept the challenges in time".to_owned()
}
