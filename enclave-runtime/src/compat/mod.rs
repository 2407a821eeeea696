//! The interfaces that programs written for enclaver and nitriding expect.

mod enclaver;
mod nitriding;
mod state;

use std::sync::Arc;

use vestibule_manifest::Manifest;
use vestibule_transport::Workers;

pub(crate) use self::nitriding::Nitriding;
use crate::state::State;
use crate::{Error, loopback};

pub(crate) fn start(
    state: &Arc<State>,
    manifest: &Manifest,
    threads: &Workers,
) -> Result<(), Error> {
    if let Some(port) = manifest.api_port() {
        let endpoint = state.endpoint.clone();
        loopback::serve(threads, port, move |request| {
            enclaver::respond(endpoint.clone(), request)
        })?;
    }
    if let Some(block) = manifest.nitriding() {
        let (state, port) = (state.clone(), block.internal_port);
        loopback::serve(threads, port, move |request| nitriding::respond(state.clone(), request))?;
    }
    Ok(())
}
