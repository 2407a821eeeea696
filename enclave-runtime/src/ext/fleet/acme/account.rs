//! The fleet's one account, and the CAA records that name it.
//!
//! Its key is made with the lineage, and a CA gives one key one account. So enclaves that cannot
//! reach each other still agree on it, and no parent can have a second one replace it.

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Response, StatusCode};
use instant_acme::{Account, Key};
use rustls::pki_types::PrivatePkcs8KeyDer;

use super::Acme;
use super::client::CaClient;
use crate::boxed::BoxError;
use crate::ext::fleet::keys::ACCOUNT_KEY_ENTRY;
use crate::logs;

/// Where an attested client can read the CAA records, without trusting the parent's log.
pub(super) const CAA_PATH: &str = "/attestation/caa";

impl Acme {
    fn caa_entry(&self) -> String {
        format!("acme/caa/{}", self.block.directory)
    }

    fn caa_records(&self, value: &[u8]) -> impl Iterator<Item = String> {
        let value = String::from_utf8_lossy(value);
        self.names.iter().map(move |name| format!("{name}. CAA 0 issue {value:?}"))
    }

    pub(super) async fn account(&self, ca: &CaClient) -> Result<Account, BoxError> {
        let secret =
            self.fleet.store.get(ACCOUNT_KEY_ENTRY).ok_or("the fleet has no account key")?;
        let secret = PrivatePkcs8KeyDer::from(secret.to_vec());
        let key = (Key::from_pkcs8_der(secret.clone_key())?, secret.into());
        let builder = Account::builder_with_http(Box::new(ca.clone()));
        let (account, _) = builder.create_from_key(key, self.block.directory.clone()).await?;
        let contact: Vec<_> = self.block.contact.iter().map(String::as_str).collect();
        if !contact.is_empty() {
            account.update_contacts(&contact).await?;
        }
        self.publish_caa(ca, &account).await?;
        Ok(account)
    }

    /// The parent owns the port, and could pass a challenge itself. These records stop that.
    async fn publish_caa(&self, ca: &CaClient, account: &Account) -> Result<(), BoxError> {
        let directory = ca.get(&self.block.directory).await?.into_body();
        let issuer = directory["meta"]["caaIdentities"][0].as_str().unwrap_or("YOUR-CA");
        let value = format!("{issuer}; accounturi={}; validationmethods=tls-alpn-01", account.id());
        for record in self.caa_records(value.as_bytes()) {
            logs::announce(&format!(
                "ACME: so that only this fleet gets certificates, add: {record}"
            ));
        }
        self.fleet.store.put(&self.caa_entry(), value);
        Ok(())
    }

    pub(super) fn caa_page(&self) -> Response<Bytes> {
        let mut page = Response::new(Bytes::from_static(b"there is no ACME account yet\n"));
        match self.fleet.store.get(&self.caa_entry()) {
            Some(value) => {
                let records = self.caa_records(&value).map(|record| record + "\n");
                *page.body_mut() = records.collect::<String>().into();
            }
            None => *page.status_mut() = StatusCode::SERVICE_UNAVAILABLE,
        }
        page.headers_mut()
            .insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
        page
    }
}
