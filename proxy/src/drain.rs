//! `vestibule-proxy drain`. `nitro-cli terminate-enclave` sends no signal, so this goes before it.

use std::io;

use vestibule_transport::link::control::Message;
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
        ask(&link).await.map_err(|error| error.to_string())
    };
    let late =
        |_| Err(format!("it is still running after {}", humantime::format_duration(args.timeout)));
    tokio::time::timeout(args.timeout, drain).await.unwrap_or_else(late).map_err(Error::Drain)
}

/// The enclave ends the stream cleanly when it has stopped serving.
async fn ask(link: &Link) -> io::Result<()> {
    let mut stream = link.open(&StreamHeader::Control.encode()).map_err(io::Error::other)?;
    Message::Drain.write(&mut stream).await?;
    while Message::read(&mut stream).await?.is_some() {}
    Ok(())
}
