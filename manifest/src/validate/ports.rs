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
        self.claim(port.value, port.referenced.line(), key, false)
    }

    /// Takes a port that only the enclave's own program may reach.
    pub(super) fn claim_private(&mut self, port: &Spanned<u16>, key: &str) -> Result<u16, Problem> {
        self.claim(port.value, port.referenced.line(), key, true)
    }

    /// As [`Self::claim_private`], with a default for a block that names no port.
    pub(super) fn claim_private_or<T>(
        &mut self,
        port: Option<&Spanned<u16>>,
        default: u16,
        block: &Spanned<T>,
        key: &str,
    ) -> Result<u16, Problem> {
        match port {
            Some(port) => self.claim_private(port, key),
            None => self.claim(default, block.referenced.line(), key, true),
        }
    }

    /// Refuses a port to forward clients to, if it is private.
    pub(super) fn check_reachable(&self, port: u16) -> Result<(), String> {
        match self.0.get(&port).filter(|owner| owner.is_private) {
            Some(owner) => Err(format!("this is {}, which clients must not reach", owner.key)),
            None => Ok(()),
        }
    }

    fn claim(&mut self, port: u16, line: u64, key: &str, is_private: bool) -> Result<u16, Problem> {
        if port == 0 {
            return Err(Problem::on_line(line, key, Invalid::Port));
        }
        match self.0.insert(port, Owner { key: key.to_owned(), line, is_private }) {
            None => Ok(port),
            Some(owner) => {
                let message =
                    format!("port {port} is taken by {} on line {}", owner.key, owner.line);
                Err(Problem::on_line(line, key, message))
            }
        }
    }
}
