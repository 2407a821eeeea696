//! The interfaces that programs written for enclaver and nitriding expect.

mod enclaver;
mod nitriding;
mod state;

use super::{Extensions, Handle, loopback};
use crate::Error;
use crate::server::Hooks;

pub(super) fn start(
    handle: &Handle<'_>,
    hooks: &mut Hooks,
    extensions: &mut Extensions,
) -> Result<(), Error> {
    if let Some(port) = handle.manifest.api_port() {
        let endpoint = handle.endpoint.clone();
        loopback::serve(handle.threads, port, move |request| {
            enclaver::respond(endpoint.clone(), request)
        })?;
    }
    match handle.manifest.nitriding() {
        Some(block) => nitriding::start(block, handle, hooks, extensions.get().cloned()),
        None => Ok(()),
    }
}
