//! The ports that a manifest uses. They share the enclave's loopback, so no two may be the same.

use std::collections::HashMap;

use serde_saphyr::Spanned;

use super::value::problem;
use crate::LINK_PORT;
use crate::error::Problem;
use crate::host::Invalid;

#[derive(Default)]
pub(super) struct Ports(HashMap<u16, Owner>);

struct Owner {
    key: String,
    line: u64,
    /// It lends the enclave's identity or its egress, so no ingress may lead to it.
    is_private: bool,
}

impl Ports {
    /// Takes a port that the parent publishes.
    pub(super) fn claim_public(&mut self, port: &Spanned<u16>, key: &str) -> Result<u16, Problem> {
        if port.value == LINK_PORT {
            let message = format!("port {LINK_PORT} carries the proxy's links; choose another");
            return Err(problem(port, key, message));
        }
        self.claim(port, key, false)
    }

    /// Takes a port that only the enclave's own program may reach.
    pub(super) fn claim_private(&mut self, port: &Spanned<u16>, key: &str) -> Result<u16, Problem> {
        self.claim(port, key, true)
    }

    /// Refuses a port to forward clients to, if it is private.
    pub(super) fn check_reachable(&self, port: u16) -> Result<(), String> {
        match self.0.get(&port).filter(|owner| owner.is_private) {
            Some(owner) => Err(format!("this is {}, which clients must not reach", owner.key)),
            None => Ok(()),
        }
    }

    fn claim(&mut self, at: &Spanned<u16>, key: &str, is_private: bool) -> Result<u16, Problem> {
        let port = at.value;
        if port == 0 {
            return Err(problem(at, key, Invalid::Port));
        }
        let owner = Owner { key: key.to_owned(), line: at.referenced.line(), is_private };
        let Some(first) = self.0.insert(port, owner) else { return Ok(port) };
        Err(problem(
            at,
            key,
            format!("port {port} is taken by {} on line {}", first.key, first.line),
        ))
    }
}
