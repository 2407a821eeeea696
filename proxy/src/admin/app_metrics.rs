//! `/metrics/app`: the app's own metrics, passed on as they are. They stay off the proxy's page,
//! which a broken enclave must not spoil.

use std::collections::BTreeMap;
use std::time::Duration;

use http::StatusCode;
use tokio::io::AsyncReadExt;
use tokio::time::timeout;
use vestibule_manifest::Metrics;
use vestibule_transport::link::Link;
use vestibule_transport::protocol::StreamHeader;

use crate::link::Links;

/// Within the time that an admin connection has.
const TIMEOUT: Duration = Duration::from_secs(4);

const NO_PAGE: &str = "the enclave sent no metrics: its manifest needs `metrics: {forward: true}`, \
                       and its app must serve them";

pub(super) async fn fetch(links: &Links, query: &str) -> Result<Vec<u8>, (StatusCode, String)> {
    let link = choose(links, query)?;
    let read = async {
        let stream = link.open(&StreamHeader::Metrics.encode()).ok()?;
        let _ = stream.finish();
        let mut page = Vec::new();
        stream.take(Metrics::MAX_LEN as u64 + 1).read_to_end(&mut page).await.ok()?;
        Some(page)
    };
    let problem = match timeout(TIMEOUT, read).await {
        Ok(Some(page)) if page.len() <= Metrics::MAX_LEN => return Ok(page),
        Ok(Some(_)) => format!("the app's metrics are over {} bytes", Metrics::MAX_LEN),
        Ok(None) => NO_PAGE.to_owned(),
        Err(_) => format!("the app's metrics took over {TIMEOUT:?}"),
    };
    Err((StatusCode::BAD_GATEWAY, problem))
}

/// With several enclaves the query must name one, or a counter would jump between their values.
fn choose(links: &Links, query: &str) -> Result<Link, (StatusCode, String)> {
    let entries = links.pools.iter().flat_map(|pool| pool.entries().clone());
    let mut by_cid: BTreeMap<_, _> =
        entries.filter(|entry| entry.link.takes_streams()).map(|it| (it.cid, it.link)).collect();
    if let Some(wanted) = query.split('&').find_map(|pair| pair.strip_prefix("cid=")) {
        by_cid.retain(|cid, _| cid.to_string() == wanted);
    }
    if by_cid.len() > 1 {
        let cids = Vec::from_iter(by_cid.keys());
        return Err((StatusCode::BAD_REQUEST, format!("add ?cid=N, with one of {cids:?}")));
    }
    let unlinked = (StatusCode::SERVICE_UNAVAILABLE, "no such enclave is linked".to_owned());
    by_cid.into_values().next().ok_or(unlinked)
}
