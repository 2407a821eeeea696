//! One live document, checked in two steps so that an unsigned one still shows its PCRs.

use std::error::Error;
use std::path::Path;
use std::time::Duration;

use tokio::time::timeout;
use vestibule_attest::client::{Challenger, Mode, Reply};
use vestibule_attest::{Document, Nonce, Policy, Verifier, danger};
use vestibule_image::Image;

use super::Outcome;
use super::enclave::Enclave;

/// The outcomes for the signature and for the PCRs.
pub(super) async fn check(
    enclave: &Enclave,
    image: &Image,
    simulation: Option<&Path>,
    patience: Duration,
) -> [Outcome; 2] {
    match timeout(patience, fetch(enclave)).await.unwrap_or_else(|late| Err(late.into())) {
        Ok(reply) => [verify(&reply, image, simulation), compare_pcrs(&reply, image)],
        Err(cause) => [(); 2].map(|()| Err(format!("no document: {cause}").into())),
    }
}

async fn fetch(enclave: &Enclave) -> Result<Reply, Box<dyn Error>> {
    let url = enclave.tls.address.to_string().replacen("tcp:", "https://", 1).parse()?;
    Ok(Challenger::connect(&url).await?.fetch(Mode::Plain, Nonce::random()).await?)
}

fn verify(reply: &Reply, image: &Image, simulation: Option<&Path>) -> Outcome {
    let mut policy = Policy::parse(&image.measurements.policy())?;
    if let Some(folder) = simulation {
        policy = danger::trust_root(policy, &std::fs::read(folder.join("root.pem"))?)?;
    }
    let root = match reply.verify(&Verifier::new(policy))?.is_from_aws() {
        true => "AWS's root",
        false => "the simulator's root, which proves nothing about Nitro",
    };
    Ok(format!("our nonce and the connection's key are verified under {root}"))
}

/// Only the image's own PCRs are shown. Others are hashes of the instance's id and of its role.
fn compare_pcrs(reply: &Reply, image: &Image) -> Outcome {
    let document = Document::parse_own(reply.unverified_body())?;
    let compare = |(index, measured): (u8, String)| {
        let attested = hex::encode(document.pcr(index).unwrap_or_default());
        match attested == measured {
            true => Ok(format!("PCR{index} {attested}")),
            false => Err(format!("PCR{index} is {attested}, and the image measures {measured}")),
        }
    };
    let measured = image.measurements.iter().map(|(index, pcr)| (index, pcr.to_string()));
    let equal: Vec<_> = measured.map(compare).collect::<Result<_, _>>()?;
    Ok(format!("they are the image's: {}", equal.join(", ")))
}
