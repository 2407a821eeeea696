//! Builds and measures AWS Nitro Enclaves images (EIF files), with no daemon and no root.
//!
//! The same inputs give the same bytes. Nothing is ever unpacked onto the machine that builds: the
//! image's file system is a tree in memory, whose files are streamed from where they already lie.
//!
//! ```no_run
//! use vestibule_image::{Boot, Recipe};
//! use vestibule_manifest::Manifest;
//!
//! let boot = Boot::from_nitro_cli(Boot::NITRO_CLI_BLOBS.as_ref(), None)?;
//! let mut recipe = Recipe::new(boot, "rootfs", Manifest::load("enclaver.yaml")?);
//! recipe.command = vec!["/hello-world".into()];
//! let built = recipe.build("hello.eif".as_ref(), &mut |_| {})?;
//!
//! assert_eq!(vestibule_image::measure("hello.eif".as_ref(), &mut |_| {})?, built);
//! println!("{}", built.policy());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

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
pub use eif::{Measurements, Pcr, Signer, measure};
pub use error::{ArchiveFault, Corrupt, EntryFault, Error, SignatureFault, Unrunnable};
pub use progress::Event;
pub use recipe::Recipe;
pub use validity::{OutsideValidity, Validity};
pub use vestibule_manifest;
