//! `vestibule-proxy drain`. `nitro-cli terminate-enclave` sends no signal, so this goes before it.

use std::io;

use vestibule_transport::link::control::{Figure, Message};
use vestibule_transport::link::{Budget, Config, Link, StreamHeader};
use vestibule_transport::{Network, SIMULATED_CID};

use crate::cli::Drain;
use crate::error::Error;
use crate::keeper;

const BUDGET: usize = 1024 * 1024;

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn run(args: &Drain) -> Result<(), Error> {
    let network = args.simulate.as_ref().map_or_else(Network::real, Network::simulated);
    let drain = async {
        let config = Config::new(Budget::new(BUDGET));
        let (link, driver) =
            keeper::dial(&network, args.cid.unwrap_or(SIMULATED_CID), &config).await?;
        tokio::spawn(driver.run(drop));
        match ask(&link).await.map_err(|error| error.to_string())? {
            0 => Ok(()),
            left => Err(format!("it stopped at its deadline, and cut {left} connections")),
        }
    };
    let late =
        |_| Err(format!("it is still running after {}", humantime::format_duration(args.timeout)));
    tokio::time::timeout(args.timeout, drain).await.unwrap_or_else(late).map_err(Error::Drain)
}

/// The enclave ends the stream cleanly when it has stopped serving. Returns how many
/// connections were open then.
async fn ask(link: &Link) -> io::Result<u64> {
    let mut stream = link.open(&StreamHeader::Control.encode()).map_err(io::Error::other)?;
    Message::Drain.write(&mut stream).await?;
    let mut open = 0;
    while let Some(message) = Message::read(&mut stream).await? {
        if let Message::Status(status) = message {
            open = status.get(Figure::Connections);
        }
    }
    Ok(open)
}
