//! `vestibule-proxy run`, which starts a proxy and an enclave, and keeps both running.
//!
//! The proxy is a child process, so that its death ends no enclave. A simulated enclave is another.
//! Both are this program again, with the same arguments and a [`Role`].

mod allocator;
mod args;
mod cid_lock;
mod example;
mod launcher;
mod nitro;
mod proxy;
mod rootfs;
mod sandbox;
mod simulation;

use std::process::ExitCode;

use vestibule_image::Image;

pub(super) use self::args::Run;
use self::args::{Role, Subject};
use self::nitro::Nitro;
use self::simulation::Simulation;
use crate::error::Error;
use crate::inputs::Inputs;
use crate::logging;

pub(super) fn run(run: &Run) -> Result<ExitCode, Error> {
    run.check()?;
    match Role::take() {
        Some(Role::Proxy) => return proxy::serve(run),
        Some(Role::Sandbox) => return sandbox::enter(run),
        None => logging::start(&run.options),
    }
    let Subject::Image(path) = run.subject() else {
        let inputs = Inputs::load(&run.options, None)?;
        return launcher::keep(run, &inputs, Simulation::new(run, run.supervise.is_some())?);
    };
    let image = Image::open(path, &mut |_| {})?;
    if run.simulation().is_some() {
        let contents = image.contents()?;
        let inputs = Inputs::load(&run.options, contents.manifest()?)?;
        return launcher::keep(
            run,
            &inputs,
            Simulation::new(run, contents.supervisor().is_some())?,
        );
    }
    // nitro-cli's ramdisks take a temporary file to read, which --manifest spares.
    let manifest = run.options.manifest.is_none().then(|| image.contents()?.manifest());
    let inputs = Inputs::load(&run.options, manifest.transpose()?.flatten())?;
    launcher::keep(run, &inputs, Nitro::new(run, path, &image, &inputs).map_err(Error::Launch)?)
}
