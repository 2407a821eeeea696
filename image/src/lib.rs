//! Builds and measures AWS Nitro Enclaves images (EIF files), with no daemon and no root.
//!
//! The same inputs give the same bytes. A build unpacks nothing onto the machine that builds: the
//! image's file system is a tree in memory, whose files are streamed from where they already lie.
//!
//! The library serves the `vestibule-image` program and `vestibule-proxy run`, and exports only what
//! they need: [`Recipe::build`] writes an image, [`measure`] checks one, and [`Image`] looks inside.

mod arch;
mod boot;
#[cfg(feature = "cli")]
mod cli;
mod content;
mod contents;
mod cpio;
mod eif;
mod elf;
mod error;
mod launch;
mod layout;
mod program;
mod progress;
mod recipe;
mod source;
mod supervision;
mod tree;
mod unpack;
mod validity;

pub use arch::Arch;
pub use boot::Boot;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub use cli::main;
pub use contents::{Contents, Image};
pub use eif::{Measurements, Signer, least_memory_mib, measure};
pub use error::Error;
pub use progress::Event;
pub use recipe::Recipe;
pub use unpack::Owners;
pub use validity::{OutsideValidity, Validity};
