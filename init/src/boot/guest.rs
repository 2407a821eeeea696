//! Making sure that this machine is an enclave, and that we are its process 1.

use std::fs;

use crate::error::{BoxError, cannot};

/// `vestibule-image` lists the modules here, one to a line.
const LOAD_ORDER: &str = "/modules_load_order";

/// Proof that this machine is ours to set up and to stop, with what its image says to run.
pub(crate) struct Guest {
    pub(super) modules: String,
    pub(super) cmd: String,
    pub(super) env: String,
    _checked: (),
}

impl Guest {
    /// A container has a process 1 too, so the image's own files must be there as well.
    pub(crate) fn claim() -> Result<Self, BoxError> {
        let id = std::process::id();
        if id != 1 {
            let problem = format!("this is process {id}, and not an enclave's process 1");
            return Err(format!("refusing to boot: {problem}").into());
        }
        let read = |path| {
            fs::read_to_string(path).map_err(cannot(format_args!("read the image's {path}")))
        };
        Ok(Self {
            modules: read(LOAD_ORDER)?,
            cmd: read("/cmd")?,
            env: read("/env")?,
            _checked: (),
        })
    }
}
