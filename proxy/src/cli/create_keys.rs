//! `vestibule-proxy create-keys`.

use std::io::{self, Write};

use vestibule_transport::link::Stream;
use vestibule_transport::protocol::control::Message;

use super::request::{self, Target};
use crate::error::Error;

#[tokio::main(flavor = "current_thread")]
pub(super) async fn run(target: &Target) -> Result<(), Error> {
    request::send(target, Message::CreateKeys, until_it_has_keys).await.map_err(Error::NoKeys)
}

async fn until_it_has_keys(stream: &mut Stream) -> io::Result<()> {
    let mut outcome = "had keys already";
    loop {
        match Message::read(stream).await?.ok_or(io::ErrorKind::UnexpectedEof)? {
            Message::Status(status) if status.lacks_keys => {
                outcome = "has keys now; the proxy's log says whether it created or joined";
            }
            Message::Status(_) => return writeln!(io::stdout(), "the enclave {outcome}"),
            _ => {}
        }
    }
}
