//! The signer behind the proxy, with an attested client.

use aws_lc_rs::signature::{ECDSA_P256_SHA256_ASN1, UnparsedPublicKey};
use axum::http::Request;
use enclave_runtime::Manifest;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use signer::grpc::SignRequest;
use signer::grpc::signer_client::SignerClient;
use tonic::transport::Endpoint;
use vestibule_test::attest::client::Identity;
use vestibule_test::attest::{Nonce, Verifier};
use vestibule_test::{Error, TestEnclave};

/// A manifest with a new authority, and a client of that authority.
fn manifest_and_client() -> Result<(Manifest, Identity), Error> {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let authority = CertifiedIssuer::self_signed(params, KeyPair::generate()?)?;
    let indented =
        authority.pem().lines().map(|line| format!("        {line}\n")).collect::<String>();
    let text = include_str!("../enclaver.head.yaml").to_owned() + &indented;

    let key = KeyPair::generate()?;
    let certificate =
        CertificateParams::new(["billing".to_owned()])?.signed_by(&key, &authority)?;
    let client = Identity::from_pem(certificate.pem().as_bytes(), key.serialize_pem().as_bytes())?;
    Ok((Manifest::parse(&text, "enclaver.yaml")?, client))
}

#[tokio::test]
async fn only_a_certified_client_signs_and_the_document_has_the_key() -> Result<(), Error> {
    let (manifest, client) = manifest_and_client()?;
    let enclave = TestEnclave::start(manifest, "", signer::start).await?;
    let sign = || Request::post("/sign").body("pay 5");
    assert!(enclave.send(8443, sign()?).await.is_err());
    assert_eq!(enclave.send(8444, sign()?).await?.status(), 404);

    let document = enclave.get("/document").await?.into_body();
    let verified = Verifier::new(enclave.policy().clone()).verify_archived(&document, None)?;
    let public_key = verified.document().public_key().ok_or("no key")?;
    let url = format!("https://{}", enclave.address(8443)?);
    let live = enclave.connector(8443).attest(&url.parse()?, &Nonce::random()).await?;
    let claim = live.document.document().statement()?.and_then(|statement| statement.claim);
    assert_eq!(claim.as_deref(), Some(public_key));

    let enclave = enclave.with_identity(client);
    let over_http = enclave.send(8443, sign()?).await?.into_body();
    let channel =
        Endpoint::from_shared(url)?.connect_with_connector(enclave.connector(8443)).await?;
    let reply = SignerClient::new(channel).sign(SignRequest { message: b"pay 5".into() }).await?;
    for signature in [&over_http[..], &reply.get_ref().signature] {
        UnparsedPublicKey::new(&ECDSA_P256_SHA256_ASN1, public_key).verify(b"pay 5", signature)?;
    }
    Ok(())
}
