//! The commands that ask one thing of an enclave, over a link of their own.

use std::io::{self, Write};

use vestibule_transport::link::control::{Figure, Message};
use vestibule_transport::link::{Budget, Config, Stream, StreamHeader};
use vestibule_transport::{Network, SIMULATED_CID};

use crate::cli::Errand;
use crate::error::Error;
use crate::keeper;

const BUDGET: usize = 1024 * 1024;

/// `nitro-cli terminate-enclave` sends no signal, so this goes before it.
pub(crate) fn drain(args: &Errand) -> Result<(), Error> {
    // The enclave ends the stream cleanly when it has stopped serving.
    let until_stopped = async |stream: &mut Stream| {
        let mut open = 0;
        while let Some(message) = Message::read(stream).await? {
            if let Message::Status(status) = message {
                open = status.get(Figure::Connections);
            }
        }
        match open {
            0 => Ok(()),
            1 => Err(io::Error::other("it stopped at its deadline, and cut 1 connection")),
            _ => Err(io::Error::other(format!(
                "it stopped at its deadline, and cut {open} connections"
            ))),
        }
    };
    run(args, Message::Drain, until_stopped).map_err(Error::Drain)
}

pub(crate) fn create_keys(args: &Errand) -> Result<(), Error> {
    let until_it_has_keys = async |stream: &mut Stream| {
        let mut outcome = "it had keys already";
        loop {
            match Message::read(stream).await?.ok_or(io::ErrorKind::UnexpectedEof)? {
                Message::Status(status) if status.lacks_keys => {
                    outcome = "it has keys now; the proxy's log says whether it created or joined";
                }
                Message::Status(_) => return writeln!(io::stdout(), "{outcome}"),
                _ => {}
            }
        }
    };
    run(args, Message::CreateKeys, until_it_has_keys).map_err(Error::NoKeys)
}

#[tokio::main(flavor = "current_thread")]
async fn run(
    args: &Errand,
    request: Message,
    wait: impl AsyncFnOnce(&mut Stream) -> io::Result<()>,
) -> Result<(), String> {
    let network = args.simulate.as_ref().map_or_else(Network::real, Network::simulated);
    let errand = async {
        let (cid, config) = (args.cid.unwrap_or(SIMULATED_CID), Config::new(Budget::new(BUDGET)));
        let (link, driver) =
            keeper::dial(&network, cid, &config).await.map_err(io::Error::other)?;
        tokio::spawn(driver.run(drop));
        let mut stream = link.open(&StreamHeader::Control.encode()).map_err(io::Error::other)?;
        request.write(&mut stream).await?;
        wait(&mut stream).await
    };
    match tokio::time::timeout(args.timeout, errand).await {
        Ok(outcome) => outcome.map_err(|error| error.to_string()),
        Err(_) => {
            Err(format!("it is still running after {}", humantime::format_duration(args.timeout)))
        }
    }
}
