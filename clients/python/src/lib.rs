//! `vestibule._native`: the verifier and the attested session. Python does all the I/O.

mod error;
mod session;
mod verifier;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    #[pymodule_export]
    use crate::session::{Client, Opening, Session};
    #[pymodule_export]
    use crate::verifier::{Policy, verify};
}
