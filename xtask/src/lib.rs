//! Starting and watching the project's programs, for the tasks here and for the system tests.

pub mod process;
