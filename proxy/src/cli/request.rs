//! Sending one request to an enclave, over a link of its own.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use vestibule_transport::link::{Budget, Config, Stream};
use vestibule_transport::protocol::StreamHeader;
use vestibule_transport::protocol::control::Message;
use vestibule_transport::{Network, SIMULATED_CID};

use crate::link;
use crate::options::{cid, time_limit};

const BUDGET: usize = 1024 * 1024;

#[derive(Debug, Args)]
pub(super) struct Target {
    /// The enclave's CID [default in simulation: 16]
    #[arg(long, value_name = "N", value_parser = cid(), required_unless_present = "simulate")]
    pub(super) cid: Option<u32>,
    /// Use Unix sockets in DIR in place of VSOCK
    #[arg(long, value_name = "DIR")]
    pub(super) simulate: Option<PathBuf>,
    /// Exit with 1 if the enclave has not done it by then
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = time_limit)]
    pub(super) timeout: Duration,
}

/// Sends `request` on a control stream, and then lets `wait` read the stream.
pub(super) async fn send(
    target: &Target,
    request: Message,
    wait: impl AsyncFnOnce(&mut Stream) -> io::Result<()>,
) -> Result<(), String> {
    let network = target.simulate.as_ref().map_or_else(Network::real, Network::simulated);
    let exchange = async {
        let cid = target.cid.unwrap_or(SIMULATED_CID);
        let config = Config::new(Budget::new(BUDGET));
        let (link, driver) = link::dial(&network, cid, &config).await.map_err(io::Error::other)?;
        tokio::spawn(driver.run(drop));
        let mut stream = link.open(&StreamHeader::Control.encode()).map_err(io::Error::other)?;
        request.write(&mut stream).await?;
        wait(&mut stream).await
    };
    match tokio::time::timeout(target.timeout, exchange).await {
        Ok(outcome) => outcome.map_err(|error| error.to_string()),
        Err(_) => Err(format!(
            "timed out after {}; raise --timeout if it needs longer",
            humantime::format_duration(target.timeout)
        )),
    }
}
