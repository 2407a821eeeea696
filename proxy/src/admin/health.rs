//! Whether the proxy is ready for new clients.

use std::sync::atomic::Ordering::Relaxed;

use crate::link::{LinkPool, Links};

/// The error says why a new client would not be served.
pub(crate) fn check_ready(links: &Links) -> Result<(), &'static str> {
    if links.proxy.is_draining.load(Relaxed) {
        return Err("draining");
    }
    if links.proxy.uses_links && !links.pools.iter().all(LinkPool::any_ready) {
        return Err("no enclave is ready");
    }
    Ok(())
}
