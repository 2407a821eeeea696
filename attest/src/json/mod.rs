//! Verdicts as JSON. The program and the Python and JavaScript clients all give these.

mod evidence;
mod find;
pub(crate) mod report;

pub use evidence::evidence;
pub use find::find_document;
pub use report::Report;
