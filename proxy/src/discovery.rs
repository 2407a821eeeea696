//! Finds enclaves by name, since an enclave's CID changes each time that it starts.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::process::Stdio;
use std::time::Duration;

use serde::Deserialize;
use tokio::process::Command;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use vestibule_transport::SIMULATED_CID;

use crate::cli::Serve;
use crate::error::Error;
use crate::logging::printable;

const PERIOD: Duration = Duration::from_millis(500);
const TIME_LIMIT: Duration = Duration::from_secs(10);

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Enclave {
    enclave_name: Option<String>,
    #[serde(rename = "EnclaveCID")]
    cid: u32,
    state: String,
}

/// The CIDs to serve now. A proxy that only forwards has none.
pub(crate) async fn enclaves(args: &Serve) -> Result<BTreeSet<u32>, Error> {
    let mut cids = BTreeSet::from_iter(args.cid.iter().copied());
    if !args.enclave_name.is_empty() {
        let listing = describe(args).await.map_err(Error::Discovery)?;
        cids.extend(
            matching(&listing, &args.enclave_name)
                .map_err(|error| Error::Discovery(error.to_string()))?,
        );
    } else if cids.is_empty() && args.forward.is_empty() {
        cids.insert(args.simulate.as_ref().map(|_| SIMULATED_CID).ok_or(Error::NoEnclave)?);
    }
    Ok(cids)
}

/// Keeps `cids` up to date, for ever. When a look-up fails, the last answer stands.
pub(crate) async fn follow(args: &Serve, cids: &watch::Sender<BTreeSet<u32>>) -> Infallible {
    if args.enclave_name.is_empty() {
        std::future::pending::<()>().await;
    }
    let mut is_failing = false;
    loop {
        sleep(PERIOD).await;
        let found = enclaves(args).await;
        match &found {
            Ok(found) if *found != *cids.borrow() => {
                tracing::info!(cids = ?found, "the enclaves have changed");
                cids.send_replace(found.clone());
            }
            Err(error) if !is_failing => tracing::warn!("{error}"),
            _ => {}
        }
        is_failing = found.is_err();
    }
}

async fn describe(args: &Serve) -> Result<Vec<u8>, String> {
    let program = &args.nitro_cli;
    let mut command = Command::new(program);
    command.arg("describe-enclaves").stdin(Stdio::null()).kill_on_drop(true);
    let output =
        timeout(TIME_LIMIT, command.output()).await.unwrap_or_else(|late| Err(late.into()));
    let output = output.map_err(|error| format!("cannot run {program:?}: {error}"))?;
    if !output.status.success() {
        return Err(format!(
            "{program:?} failed ({}): {}",
            output.status,
            printable(&output.stderr)
        ));
    }
    Ok(output.stdout)
}

fn matching(listing: &[u8], patterns: &[String]) -> serde_json::Result<Vec<u32>> {
    let is_wanted = |name: &str| {
        patterns.iter().any(|pattern| {
            pattern.strip_suffix('*').map_or(name == pattern, |prefix| name.starts_with(prefix))
        })
    };
    let enclaves = serde_json::from_slice::<Vec<Enclave>>(listing)?.into_iter();
    let running = enclaves.filter(|enclave| enclave.state == "RUNNING");
    Ok(running
        .filter(|enclave| enclave.enclave_name.as_deref().is_some_and(is_wanted))
        .map(|enclave| enclave.cid)
        .collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_running_enclaves_with_a_wanted_name_are_served() {
        let listing = br#"[
            {"EnclaveName": "api", "EnclaveCID": 16, "State": "RUNNING", "CPUIDs": [1, 3]},
            {"EnclaveName": "api-2", "EnclaveCID": 17, "State": "RUNNING"},
            {"EnclaveName": "api-3", "EnclaveCID": 18, "State": "TERMINATING"},
            {"EnclaveCID": 19, "State": "RUNNING"}
        ]"#;
        assert_eq!(matching(listing, &["api".into()]).unwrap(), [16]);
        assert_eq!(matching(listing, &["api*".into()]).unwrap(), [16, 17]);
    }
}
