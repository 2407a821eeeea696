use std::time::SystemTime;

use http::Uri;
use vestibule_attest::client::{self, Challenger, Mode};
use vestibule_attest::{Nonce, NonceError, Refusal, VerifiedDocument, Verifier, encoding};

use crate::args::Verify;
use crate::failure::Failure;
use crate::report::Report;
use crate::{block_on, input};

pub(crate) fn run(args: Verify, json: bool) -> Result<(), Failure> {
    let verifier = Verifier::new(args.policy.load()?);
    let nonce = args.nonce.as_deref().map(|text| hex::decode(text.trim())).transpose();
    let nonce = nonce.map_err(|_| Failure::unusable(NonceError::Malformed))?;
    let verified = match args.source.to_str().filter(|source| source.contains("://")) {
        Some(url) => enclave(url, nonce, &args, &verifier)?,
        None => file(nonce, &args, &verifier)?,
    };
    Report::Verified(&verified).print(json)
}

fn enclave(
    url: &str,
    nonce: Option<Vec<u8>>,
    args: &Verify,
    verifier: &Verifier,
) -> Result<VerifiedDocument, Failure> {
    if args.archived {
        return Err(Failure::unusable("--archived is for a stored document, not a URL"));
    }
    let uri: Uri = url.parse().map_err(|error| Failure::unusable(format!("{url}: {error}")))?;
    let nonce = nonce.map_or_else(|| Ok(Nonce::random()), Nonce::new).map_err(Failure::unusable)?;
    let limit = args.connection.timeout;
    let reply = block_on(async {
        let fetch =
            async { Challenger::connect(&uri).await?.fetch(args.connection.mode(), nonce).await };
        let reply = tokio::time::timeout(limit, fetch).await;
        Ok(reply.unwrap_or(Err(client::Error::Timeout(limit)))?)
    })?;
    Ok(reply.verify(verifier)?)
}

fn file(
    nonce: Option<Vec<u8>>,
    args: &Verify,
    verifier: &Verifier,
) -> Result<VerifiedDocument, Failure> {
    if args.connection.mode() != Mode::Batched {
        return Err(Failure::unusable("--nitriding and --no-batch are for a URL, not a file"));
    }
    let read = || -> Result<_, Failure> {
        Ok(encoding::decode(&input::read_document(&args.source)?).map_err(Refusal::from)?)
    };
    match nonce {
        nonce if args.archived => Ok(verifier.verify_archived(&read()?, nonce.as_deref())?),
        Some(nonce) => {
            let nonce = Nonce::new(nonce).map_err(Failure::unusable)?;
            Ok(verifier.verify(&read()?, &nonce, SystemTime::now())?)
        }
        None => Err(Failure::unusable(
            "only a nonce shows that a document is fresh: give the one that you sent with \
             --nonce HEX, or check a stored document with --archived",
        )),
    }
}
