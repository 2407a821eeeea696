//! The conversation with the CA.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::Request;
use http_body_util::{BodyExt, Full};
use instant_acme::{
    Account, AuthorizationStatus, BodyWrapper, BytesResponse, ChallengeType, HttpClient,
    Identifier, NewAccount, NewOrder, Order, OrderStatus, RetryPolicy,
};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use vestibule_attest::server::EnclaveKey;

use super::{Authority, CAA_ENTRY};
use crate::app::BoxError;
use crate::fleet::{Fleet, keys};
use crate::keys::KeySlot;
use crate::logs;
use crate::web::Web;

const POLLING: RetryPolicy = RetryPolicy::new().backoff(1.5).timeout(Duration::from_secs(60));

impl Fleet {
    /// Makes a new key, and has it certified.
    pub(super) async fn order(
        &self,
        authority: &Authority,
        slot: &Arc<KeySlot>,
    ) -> Result<EnclaveKey, BoxError> {
        let names = &slot.spec.names;
        let account = self.account(authority).await?;
        self.publish_caa(authority, &account, names).await?;
        let identifiers: Vec<_> = names.iter().cloned().map(Identifier::Dns).collect();
        let mut order = account.new_order(&NewOrder::new(&identifiers)).await?;

        let mut authorizations = order.authorizations();
        while let Some(authorization) = authorizations.next().await {
            let mut authorization = authorization?;
            if authorization.status == AuthorizationStatus::Pending {
                let challenge = authorization.challenge(ChallengeType::TlsAlpn01);
                let mut challenge = challenge.ok_or("the CA does not offer TLS-ALPN-01")?;
                let name = challenge.identifier().to_string();
                self.open_challenge(&name, challenge.key_authorization().digest().as_ref());
                self.spread().await;
                challenge.set_ready().await?;
            }
        }
        if !matches!(order.poll_ready(&POLLING).await, Ok(OrderStatus::Ready)) {
            return Err(why_not_ready(&mut order).await.into());
        }

        let key = keys::generate(slot).await?;
        order.finalize_csr(key.signing_request(names)?.der()).await?;
        let chain = order.poll_certificate(&POLLING).await?;
        let chain = CertificateDer::pem_slice_iter(chain.as_bytes()).collect::<Result<_, _>>()?;
        Ok(key.with_chain(chain)?)
    }

    async fn account(&self, authority: &Authority) -> Result<Account, BoxError> {
        let (directory, contact) = (&authority.block.directory, &authority.block.contact);
        let builder = Account::builder_with_http(Box::new(authority.web.clone()));
        let entry = format!("acme/account/{directory}");
        if let Some(credentials) = self.store.get(&entry) {
            return Ok(builder.from_credentials(serde_json::from_slice(&credentials)?).await?);
        }
        let contact: Vec<_> = contact.iter().map(String::as_str).collect();
        let new = NewAccount {
            contact: &contact,
            terms_of_service_agreed: true,
            only_return_existing: false,
        };
        let (account, credentials) = builder.create(&new, directory.clone(), None).await?;
        self.store.put(&entry, serde_json::to_vec(&credentials)?);
        Ok(account)
    }

    /// The parent owns the port, and could pass a challenge itself. These records stop that.
    async fn publish_caa(
        &self,
        authority: &Authority,
        account: &Account,
        names: &[String],
    ) -> Result<(), BoxError> {
        let request = Request::get(&authority.block.directory).body(Bytes::new())?;
        let directory: serde_json::Value =
            serde_json::from_slice(authority.web.send(request).await?.body())?;
        let issuer = directory["meta"]["caaIdentities"][0].as_str().unwrap_or("YOUR-CA");
        let value = format!("{issuer}; accounturi={}; validationmethods=tls-alpn-01", account.id());

        let known = self.store.get(CAA_ENTRY).unwrap_or_default();
        let known = String::from_utf8_lossy(&known);
        let is_other =
            |line: &&str| !names.iter().any(|name| line.starts_with(&format!("{name}. ")));
        let mut records: String = known.split_inclusive('\n').filter(is_other).collect();
        for name in names {
            let record = format!("{name}. CAA 0 issue {value:?}");
            logs::announce(&format!(
                "ACME: so that only this fleet gets certificates, add: {record}"
            ));
            records += &(record + "\n");
        }
        self.store.put(CAA_ENTRY, records);
        Ok(())
    }
}

/// The CA gives its reason on the challenge, and not on the order.
async fn why_not_ready(order: &mut Order) -> String {
    let mut authorizations = order.authorizations();
    while let Some(Ok(mut authorization)) = authorizations.next().await {
        let Ok(state) = authorization.refresh().await else { continue };
        if let Some(problem) =
            state.challenges.iter().find_map(|challenge| challenge.error.as_ref())
        {
            return format!("the CA says {problem}");
        }
    }
    "the CA did not accept the challenges in time".to_owned()
}

impl HttpClient for Web {
    fn request(
        &self,
        request: Request<BodyWrapper<Bytes>>,
    ) -> Pin<Box<dyn Future<Output = Result<BytesResponse, instant_acme::Error>> + Send>> {
        let web = self.clone();
        Box::pin(async move {
            let (head, body) = request.into_parts();
            let Ok(body) = body.collect().await;
            match web.send(Request::from_parts(head, body.to_bytes())).await {
                Ok(reply) => Ok(reply.map(Full::new).into()),
                Err(error) => Err(instant_acme::Error::Other(error.into())),
            }
        })
    }
}
