//! The steps from a bare kernel to the image's program, and back to nothing.

use std::fs::{self, File};
use std::io::{self, Write};

use enclave_runtime::supervisor::Exit;
use rustix::system::{RebootCommand, finit_module, reboot};

use crate::error::{Context, Error};
use crate::program::Program;
use crate::{heartbeat, mounts};

/// `vestibule-image` lists the modules here, one to a line.
const LOAD_ORDER: &str = "/modules_load_order";

/// Proof that this machine is ours to set up and to stop.
pub(crate) struct Guest {
    program: Program,
    modules: String,
}

impl Guest {
    /// A container has a process 1 too, so the image's own files must be there as well.
    pub(crate) fn claim() -> Result<Self, Error> {
        let id = std::process::id();
        if id != 1 {
            return Err(Error::NotInit(id));
        }
        let read = |path| fs::read_to_string(path).cannot(format_args!("read the image's {path}"));
        let modules = read(LOAD_ORDER)?;
        Ok(Self { program: Program::parse(&read("/cmd")?, &read("/env")?), modules })
    }

    /// A reboot is how an enclave ends.
    pub(crate) fn boot(self) -> ! {
        let last_words = self.run().map_or_else(|error| error.to_string(), |end| end.to_string());
        let _ = writeln!(io::stderr(), "vestibule-init: {last_words}");
        // The console is a serial port, and a reboot does not wait for it.
        let _ = rustix::termios::tcdrain(io::stderr());
        let _ = reboot(RebootCommand::Restart);
        // The kernel panics when process 1 exits, which also ends the enclave.
        std::process::exit(1)
    }

    fn run(self) -> Result<Exit, Error> {
        self.modules.lines().try_for_each(load_module)?;
        mounts::enter_rootfs(&self)?;
        heartbeat::send(&self).cannot("exchange the heartbeat with the parent")?;
        self.program.run()
    }
}

fn load_module(name: &str) -> Result<(), Error> {
    let load = || {
        finit_module(File::open(name)?, c"", 0)?;
        // The file is in memory, which the program can use better.
        fs::remove_file(name)
    };
    load().cannot(format_args!("load {name} (is it this kernel's, and after those it needs?)"))
}
