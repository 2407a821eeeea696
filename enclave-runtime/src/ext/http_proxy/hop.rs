//! What a proxy has to do to a message that it passes on.

use http::header::{CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING, UPGRADE};
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response, StatusCode};
use hyper::body::{Body, Incoming};
use hyper::upgrade::{self, OnUpgrade};
use hyper_util::rt::TokioIo;
use vestibule_transport::relay::Relay;
use vestibule_transport::{Counters, Truncation, bridge};

/// hyper undoes only chunking, so a body in any other coding would go on without its label.
#[derive(Debug, thiserror::Error)]
#[error("a transfer coding other than chunked cannot be passed on")]
pub(super) struct OtherCoding;

/// As [`pass_on`]. Unless it is told of a body of unknown length, hyper drops that of a GET.
pub(super) fn pass_on_request(request: &mut Request<Incoming>) -> Result<(), OtherCoding> {
    pass_on(request.headers_mut())?;
    if !request.body().is_end_stream() && !request.headers().contains_key(CONTENT_LENGTH) {
        request.headers_mut().insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    }
    Ok(())
}

/// Removes the headers that concern one connection only (RFC 9110, section 7.6.1), but for a
/// request to upgrade, which the next hop has to see.
pub(super) fn pass_on(headers: &mut HeaderMap) -> Result<(), OtherCoding> {
    // One pass over the names costs less than a search for each of these, which are mostly absent.
    let mut hops: Vec<_> = headers.keys().filter(|name| is_hop_by_hop(name)).cloned().collect();
    let mut upgrade = None;
    if hops.contains(&TRANSFER_ENCODING)
        && headers
            .get_all(TRANSFER_ENCODING)
            .iter()
            .any(|it| !it.as_bytes().eq_ignore_ascii_case(b"chunked"))
    {
        return Err(OtherCoding);
    }
    if hops.contains(&CONNECTION) {
        let own = hops.len();
        let options = headers.get_all(CONNECTION).into_iter();
        let options = options.flat_map(|value| value.as_bytes().split(|&byte| byte == b','));
        let names =
            options.map(<[u8]>::trim_ascii).filter(|it| !it.eq_ignore_ascii_case(b"keep-alive"));
        hops.extend(names.filter_map(|name| HeaderName::from_bytes(name).ok()));
        if hops[own..].contains(&UPGRADE) {
            upgrade = headers.get(UPGRADE).cloned();
        }
    }
    for name in hops {
        headers.remove(name);
    }
    if let Some(protocol) = upgrade {
        headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
        headers.insert(UPGRADE, protocol);
    }
    Ok(())
}

fn is_hop_by_hop(name: &HeaderName) -> bool {
    matches!(
        name.as_str(),
        "connection"
            | "keep-alive"
            | "proxy-authenticate"
            | "proxy-authorization"
            | "proxy-connection"
            | "te"
            | "transfer-encoding"
            | "upgrade"
    )
}

/// If `response` switches protocols, copies between the two connections from then on.
pub(super) fn join_upgrades<B>(client: OnUpgrade, response: &mut Response<B>) {
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        let server = upgrade::on(response);
        tokio::spawn(async {
            let Ok((client, server)) = tokio::try_join!(client, server) else { return };
            let counters = Counters::default();
            let limits = Relay::new(&counters);
            // After an error, dropping them resets both.
            let _ = bridge(TokioIo::new(client), TokioIo::new(server), Truncation::Abort, &limits)
                .await;
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passed(headers: &[(&'static str, &'static str)]) -> Vec<String> {
        let pair =
            |&(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value));
        let mut headers = headers.iter().map(pair).collect();
        pass_on(&mut headers).unwrap();
        let mut names: Vec<_> = headers.keys().map(ToString::to_string).collect();
        names.sort();
        names
    }

    #[test]
    fn a_body_in_a_coding_that_we_do_not_undo_is_refused() {
        let coded =
            |coding| HeaderMap::from_iter([(TRANSFER_ENCODING, HeaderValue::from_static(coding))]);
        assert!(pass_on(&mut coded("Chunked")).is_ok());
        assert!(pass_on(&mut coded("gzip, chunked")).is_err());
    }

    #[test]
    fn one_connections_headers_stop_here_and_an_upgrade_goes_on() {
        let hops =
            [("connection", "close, X-Hop"), ("x-hop", "1"), ("te", "gzip"), ("accept", "*")];
        assert_eq!(passed(&hops), ["accept"]);
        let websocket = [("connection", "keep-alive, Upgrade"), ("upgrade", "websocket")];
        assert_eq!(passed(&websocket), ["connection", "upgrade"]);
    }
}
