use std::time::SystemTime;

use crate::client::Mode;
use crate::json::Report;
use crate::stream::Attested;
use crate::{Nonce, NonceError, VerifiedDocument, Verifier};
use http::Uri;

use super::args::Verify;
use super::failure::Failure;
use super::{block_on, document};

pub(super) fn run(args: Verify, json: bool) -> Result<(), Failure> {
    let verifier = args.policy.load()?;
    let nonce = args.nonce.as_deref().map(|text| hex::decode(text.trim())).transpose();
    let nonce = nonce.map_err(|_| Failure::unusable(NonceError::Malformed))?;
    match args.source.to_str().filter(|source| source.contains("://")) {
        Some(url) => {
            let attested = enclave(url, nonce, &args, verifier)?;
            Report::Verified(&attested.document, attested.ingress).print(json)
        }
        None if args.source.to_string_lossy().contains(':') && !args.source.exists() => {
            let source = args.source.display();
            Err(Failure::unusable(format!(
                "{source} is no file; for a server, write https://{source}"
            )))
        }
        None if args.connection.ingress.is_some() => {
            Err(Failure::unusable("--ingress is for a URL, not a file"))
        }
        None if args.connection.websocket.is_some() => {
            Err(Failure::unusable("--websocket is for a URL, not a file"))
        }
        None => Report::Verified(&file(nonce, &args, &verifier)?, None).print(json),
    }
}

fn enclave(
    url: &str,
    nonce: Option<Vec<u8>>,
    args: &Verify,
    verifier: Verifier,
) -> Result<Attested, Failure> {
    if args.archived {
        return Err(Failure::unusable("--archived is for a stored document, not a URL"));
    }
    let uri: Uri = url.parse().map_err(|error| Failure::unusable(format!("{url}: {error}")))?;
    let nonce = nonce.map_or_else(|| Ok(Nonce::random()), Nonce::new).map_err(Failure::unusable)?;
    block_on(async { Ok(args.connection.connector(verifier).attest(&uri, &nonce).await?) })
}

fn file(
    nonce: Option<Vec<u8>>,
    args: &Verify,
    verifier: &Verifier,
) -> Result<VerifiedDocument, Failure> {
    if args.connection.mode() != Mode::Batched {
        return Err(Failure::unusable("--nitriding and --no-batch are for a URL, not a file"));
    }
    let read = || document::read(&args.source).map(|(bytes, _)| bytes);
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
