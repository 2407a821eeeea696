//! `vestibule-proxy run`, which starts a proxy and an enclave, and keeps both running.
//!
//! The proxy is a child process, so that its death ends no enclave. A simulated enclave is another.
//! Both are this program again, with the same arguments and a [`Role`].

mod allocator;
mod args;
mod example;
mod launcher;
mod nitro;
mod proxy;
mod rootfs;
mod sandbox;
mod simulation;

use std::process::ExitCode;

use vestibule_image::Image;
use vestibule_manifest::Manifest;

pub(super) use self::args::Run;
use self::args::{Role, Subject};
use self::nitro::Nitro;
use self::simulation::Simulation;
use crate::error::Error;
use crate::logging;

pub(super) fn run(run: &Run) -> Result<ExitCode, Error> {
    run.check()?;
    match Role::current() {
        Some(Role::Proxy) => return proxy::serve(run),
        Some(Role::Sandbox) => return sandbox::enter(run),
        None => logging::start(&run.options),
    }
    let image = match run.subject() {
        Subject::Image(path) => Some(Image::open(path, &mut |_| {})?),
        Subject::Command(_) => None,
    };
    let manifest = match (&run.options.manifest, &image) {
        (Some(path), _) => Manifest::load(path)?,
        (None, Some(image)) => image.contents()?.manifest()?.unwrap_or_default(),
        (None, None) => Manifest::default(),
    };
    match (run.simulation(), &image) {
        (None, Some(image)) => launcher::keep(run, &manifest, Nitro::new(run, image)),
        _ => {
            let contents = image.as_ref().map(Image::contents).transpose()?;
            let is_supervised =
                run.supervise.is_some() || contents.is_some_and(|it| it.supervisor().is_some());
            launcher::keep(run, &manifest, Simulation::new(run, is_supervised)?)
        }
    }
}
