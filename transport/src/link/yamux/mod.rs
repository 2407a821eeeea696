//! Yamux as a state machine, free of I/O. [`Session`] is the entry point.

mod error;
mod flood_guard;
mod frame;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod outbox;
mod scheduler;
mod session;
mod state;
#[cfg(test)]
mod tests;
mod window;

pub use self::error::{OpenError, Violation};
pub(super) use self::frame::HEADER_LEN;
pub(super) use self::outbox::Transmit;
pub(crate) use self::scheduler::{BULK_SIZE, Traffic};
pub use self::session::Role;
pub(super) use self::session::{Session, Settings};
pub use self::window::Budget;
pub(super) use self::window::FIRST_WINDOWS;
pub(crate) use self::window::REVIEW_PERIOD;
