//! `vestibule-proxy drain`. `nitro-cli terminate-enclave` sends no signal, so this goes before it.

use std::io;

use vestibule_transport::link::Stream;
use vestibule_transport::protocol::control::{Message, Metric};

use super::request::{self, Target};
use crate::error::Error;

#[tokio::main(flavor = "current_thread")]
pub(super) async fn run(target: &Target) -> Result<(), Error> {
    drain(target).await
}

pub(super) async fn drain(target: &Target) -> Result<(), Error> {
    request::send(target, Message::Drain, until_stopped).await.map_err(Error::Drain)
}

/// The enclave ends the stream cleanly when it has stopped serving.
async fn until_stopped(stream: &mut Stream) -> io::Result<()> {
    let mut open = 0;
    while let Some(message) = Message::read(stream).await? {
        if let Message::Status(status) = message {
            open = status.get(Metric::Connections);
        }
    }
    let noun = match open {
        0 => return Ok(()),
        1 => "connection",
        _ => "connections",
    };
    Err(io::Error::other(format!("it stopped at its deadline, and cut {open} {noun}")))
}
