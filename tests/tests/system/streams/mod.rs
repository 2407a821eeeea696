//! Attested streams, from each kind of client to a runtime that is embedded in the test.

mod authority;
mod certificates;
mod fixture;
mod impostors;
mod rust_clients;
mod tcp;
mod tunnel;
mod websocket;
