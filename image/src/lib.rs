//! Builds and measures AWS Nitro Enclaves images (EIF files), with no daemon and no root.
//!
//! The same inputs give the same bytes. Nothing is ever unpacked onto the machine that builds: the
//! image's file system is a tree in memory, whose files are streamed from where they already lie.
//!
//! The library serves the `vestibule-image` program, and exports only what that needs:
//! [`Recipe::build`] writes an image, and [`measure`] checks one.

mod arch;
mod boot;
mod content;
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
mod validity;

pub use arch::Arch;
pub use boot::Boot;
pub use eif::{Measurements, Signer, measure};
pub use error::Error;
pub use progress::Event;
pub use recipe::Recipe;
pub use validity::{OutsideValidity, Validity};
