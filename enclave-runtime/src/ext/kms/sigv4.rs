//! AWS Signature Version 4, for the one form that a request to KMS has: `POST /`.

use std::time::SystemTime;

use aws_lc_rs::digest::{SHA256, digest};
use aws_lc_rs::hmac::{self, HMAC_SHA256};
use bytes::Bytes;
use http::Request;
use http::header::AUTHORIZATION;
use zeroize::Zeroizing;

use super::Error;
use super::call::Call;
use super::credentials::Credentials;

pub(super) const CONTENT_TYPE: &str = "application/x-amz-json-1.1";
pub(super) const TARGET_HEADER: &str = "x-amz-target";
pub(super) const TARGET_PREFIX: &str = "TrentService.";
pub(super) const SERVICE: &str = "kms";
const ALGORITHM: &str = "AWS4-HMAC-SHA256";

pub(super) fn request(
    call: &Call<'_>,
    body: Bytes,
    credentials: &Credentials,
    now: SystemTime,
) -> Result<Request<Bytes>, Error> {
    let endpoint = call.endpoint.to_string();
    let host = endpoint.strip_suffix(":443").unwrap_or(&endpoint);
    let time = humantime::format_rfc3339_seconds(now).to_string().replace(['-', ':'], "");
    let target = format!("{TARGET_PREFIX}{}", call.action);
    // In the order that the signature needs.
    let headers = [
        ("content-type", CONTENT_TYPE),
        ("host", host),
        ("x-amz-date", &time),
        ("x-amz-security-token", &credentials.token),
        (TARGET_HEADER, &target),
    ];
    let headers = headers.into_iter().filter(|(_, value)| !value.is_empty());

    let names = Vec::from_iter(headers.clone().map(|(name, _)| name)).join(";");
    let lines = String::from_iter(headers.clone().flat_map(|(name, it)| [name, ":", it, "\n"]));
    let canonical = format!("POST\n/\n\n{lines}\n{names}\n{}", hash(&body));
    let scope_parts = [&time[.."YYYYMMDD".len()], call.region, SERVICE, "aws4_request"];
    let scope = scope_parts.join("/");
    let statement = format!("{ALGORITHM}\n{time}\n{scope}\n{}", hash(canonical.as_bytes()));

    let secret = Zeroizing::new(["AWS4", &credentials.secret].concat());
    let key =
        scope_parts.iter().fold(hmac::Key::new(HMAC_SHA256, secret.as_bytes()), |key, part| {
            hmac::Key::new(HMAC_SHA256, hmac::sign(&key, part.as_bytes()).as_ref())
        });
    let authorization = format!(
        "{ALGORITHM} Credential={}/{scope}, SignedHeaders={names}, Signature={}",
        credentials.id,
        hex::encode(hmac::sign(&key, statement.as_bytes())),
    );

    let request = Request::post(format!("https://{host}/")).header(AUTHORIZATION, authorization);
    let request = headers.fold(request, |request, (name, it)| request.header(name, it));
    request.body(body).map_err(|error| Error::Request(format!("cannot form the request: {error}")))
}

fn hash(bytes: &[u8]) -> String {
    hex::encode(digest(&SHA256, bytes))
}
