//! The parts that a manifest can ask for and that Cargo features can leave out.
#![allow(unused_variables, reason = "what goes unused depends on the features")]

use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;

use bytes::Bytes;
use http::{Request, Response};
use hyper::body::Incoming;
use rustls::ServerConfig;
use vestibule_attest::nsm::Nsm;
use vestibule_attest::server::{Endpoint, Session};
use vestibule_manifest::Manifest;
use vestibule_transport::Workers;

use crate::app::BoxError;
#[cfg(feature = "compat")]
use crate::compat;
#[cfg(feature = "sync")]
use crate::fleet::{Fleet, Identity};
use crate::state::State;
use crate::watch::Wire;
use crate::{Builder, Egress, Error};

pub(crate) type Reply = Pin<Box<dyn Future<Output = Response<Bytes>> + Send>>;

pub(crate) struct Parts {
    #[cfg(feature = "sync")]
    pub(crate) fleet: Option<Arc<Fleet>>,
    #[cfg(feature = "compat")]
    pub(crate) nitriding: Option<compat::Nitriding>,
    #[cfg(feature = "kms")]
    pub(crate) kms: Option<crate::kms::Kms>,
}

/// Refuses a manifest that asks for a part that was not compiled.
pub(crate) fn check(manifest: &Manifest) -> Result<(), Error> {
    let needs = [
        ("api", manifest.api_port().is_some(), "compat", cfg!(feature = "compat")),
        ("nitriding", manifest.nitriding().is_some(), "compat", cfg!(feature = "compat")),
        ("kms` or `kms_proxy", manifest.kms().is_some(), "kms", cfg!(feature = "kms")),
        ("sync", manifest.sync().is_some(), "sync", cfg!(feature = "sync")),
        ("acme", manifest.acme().is_some(), "acme", cfg!(feature = "acme")),
    ];
    match needs.into_iter().find(|&(_, is_asked, _, is_built)| is_asked && !is_built) {
        Some((block, _, feature, _)) => Err(Error::Feature { block, feature }),
        None => Ok(()),
    }
}

impl Parts {
    /// Also starts the endpoint, which takes the NSM for itself.
    pub(crate) fn new(
        settings: &Builder,
        #[cfg_attr(not(feature = "sync"), expect(unused_mut))] mut nsm: Nsm,
        egress: &Egress,
    ) -> Result<(Self, Endpoint), Error> {
        #[cfg(feature = "sync")]
        let identity = Identity::read(&mut nsm, settings.platform.simulation())?;
        let endpoint = Endpoint::start(nsm, settings.claim.clone())?;
        let parts = Self {
            #[cfg(feature = "sync")]
            fleet: Fleet::new(&settings.manifest, &identity, &endpoint, egress)?,
            #[cfg(feature = "compat")]
            nitriding: settings.manifest.nitriding().map(compat::Nitriding::new),
            #[cfg(feature = "kms")]
            kms: (settings.manifest.kms())
                .map(|block| crate::kms::Kms::new(block, &endpoint, egress))
                .transpose()?,
        };
        Ok((parts, endpoint))
    }

    /// Opens their loopback ports, and starts their tasks.
    pub(crate) fn start(
        state: &Arc<State>,
        manifest: &Manifest,
        threads: &Workers,
    ) -> Result<(), Error> {
        #[cfg(feature = "compat")]
        compat::start(state, manifest, threads)?;
        #[cfg(feature = "kms")]
        if let Some(kms) = &state.parts.kms {
            kms.start_proxy(threads)?;
        }
        #[cfg(feature = "sync")]
        if let Some(fleet) = &state.parts.fleet {
            threads.handles()[0].spawn(fleet.clone().run(state.clone()));
        }
        Ok(())
    }

    pub(crate) fn awaits_state(&self) -> bool {
        #[cfg(feature = "sync")]
        return self.fleet.as_ref().is_some_and(|fleet| !fleet.has_joined());
        #[cfg(not(feature = "sync"))]
        false
    }

    pub(crate) fn awaits_app(&self) -> bool {
        #[cfg(feature = "compat")]
        return self.nitriding.as_ref().is_some_and(compat::Nitriding::waits_for_app);
        #[cfg(not(feature = "compat"))]
        false
    }

    pub(crate) fn allow_creation(&self) {
        #[cfg(feature = "sync")]
        if let Some(fleet) = &self.fleet {
            fleet.allow_creation();
        }
    }

    /// Answers a request for a public route of one of the parts.
    pub(crate) fn route(
        &self,
        request: &Request<Incoming>,
        endpoint: &Endpoint,
        session: &Session,
    ) -> Option<Reply> {
        #[cfg(feature = "acme")]
        if let Some(reply) = self.fleet.as_ref().and_then(|fleet| fleet.caa_page(request.uri())) {
            return Some(Box::pin(std::future::ready(reply)));
        }
        #[cfg(feature = "compat")]
        return self.nitriding.as_ref()?.route(request, endpoint, session);
        #[cfg(not(feature = "compat"))]
        None
    }

    /// The TLS configuration that answers a CA's challenge for `name`.
    pub(crate) async fn answer_challenge(&self, name: &str) -> Option<Arc<ServerConfig>> {
        #[cfg(feature = "acme")]
        return self.fleet.as_ref()?.answer_challenge(name).await;
        #[cfg(not(feature = "acme"))]
        None
    }

    /// Serves a peer that has connected to the sync port.
    pub(crate) async fn serve_peer(
        &self,
        peer: impl Wire,
        address: Option<SocketAddr>,
    ) -> Result<(), BoxError> {
        #[cfg(feature = "sync")]
        if let Some(fleet) = &self.fleet {
            fleet.serve_peer(peer, address).await;
        }
        Ok(())
    }
}
