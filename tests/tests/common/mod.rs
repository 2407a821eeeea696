//! What the suites share: the programs under test, a proxy's admin port, and an attested client.
#![allow(dead_code, reason = "each suite uses a part")]

mod tls_client;

use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;

use hyper_util::rt::TokioIo;
use test_support::client::{Reply, get, metric};
use test_support::process::{Process, wait_for, wait_until};
use vestibule_attest::client::{AttestedStream, Connector};
use vestibule_attest::{Policy, danger};

#[allow(unused_imports, reason = "each suite uses a part")]
pub(crate) use self::tls_client::TlsClient;

/// The program in `tests/src`, which has each program under test as a subcommand.
pub(crate) const TEST_BINARY: &str = env!("CARGO_BIN_EXE_subject");

pub(crate) fn vestibule(program: &str) -> Command {
    let mut command = Command::new(TEST_BINARY);
    command.arg(program);
    command
}

/// The flag that has a proxy use the driver in `VESTIBULE_TEST_DRIVER`, if `program` is one.
pub(crate) fn driver_flag(program: &str) -> Option<String> {
    let driver = std::env::var("VESTIBULE_TEST_DRIVER").ok().filter(|_| program == "proxy")?;
    Some(format!("--driver={driver}"))
}

/// The policy that the last enclave to start wrote into the simulation's folder.
pub(crate) fn policy(dir: &Path) -> Policy {
    danger::policy_from_file(dir.join("policy.yaml")).unwrap()
}

pub(crate) async fn connect_attested(dir: &Path, address: SocketAddr) -> TokioIo<AttestedStream> {
    let uri = format!("https://{address}").parse().unwrap();
    TokioIo::new(Connector::new(policy(dir)).connect(&uri).await.unwrap())
}

/// The code blocks of a Markdown page that are in `language`.
pub(crate) fn blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    page.split("```").filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}

/// A running `vestibule-proxy`.
pub(crate) struct Proxy {
    pub(crate) process: Process,
}

impl Proxy {
    pub(crate) fn start(command: &mut Command) -> Self {
        Self { process: Process::start(command).unwrap() }
    }

    /// Waits for an enclave too. A client that came sooner would race the proxy's wait for a link.
    pub(crate) fn start_ready(command: &mut Command) -> Self {
        let proxy = Self::start(command);
        proxy.wait_until_ready(true);
        proxy
    }

    pub(crate) fn plain(&self) -> SocketAddr {
        self.process.tcp("ingress:8080").or_else(|_| self.process.tcp("forward")).unwrap()
    }

    pub(crate) fn tls(&self) -> SocketAddr {
        self.process.tcp("ingress:8443").unwrap()
    }

    pub(crate) fn admin(&self, path: &str) -> Reply {
        get(self.process.tcp("admin").unwrap(), path).unwrap()
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.admin("/readyz").status == 200
    }

    #[track_caller]
    pub(crate) fn wait_until_ready(&self, ready: bool) {
        wait_until("the proxy's readiness to change", || self.is_ready() == ready).unwrap();
    }

    /// Waits until the enclave on CID 16 has said whether it is ready.
    #[track_caller]
    pub(crate) fn wait_for_status(&self) {
        self.wait_for_metric(r#"enclave_requests_total{cid="16"}"#, |_| true);
    }

    /// The tests' proxies and enclaves have two workers each, so there are two links to an enclave.
    #[track_caller]
    pub(crate) fn wait_for_links(&self, cid: u32) {
        self.wait_for_metric(&format!(r#"links_ready{{cid="{cid}"}}"#), |links| links == 2);
    }

    #[track_caller]
    pub(crate) fn wait_for_log(&self, text: &str) -> String {
        self.process.wait_for_log(text).unwrap()
    }

    #[track_caller]
    pub(crate) fn wait_for_metric(&self, series: &str, is_wanted: impl Fn(u64) -> bool) {
        wait_for(series, || self.find_metric(series).filter(|&value| is_wanted(value))).unwrap();
    }

    /// The proxy may count an error only after the client or the log has shown it.
    #[track_caller]
    pub(crate) fn expect_errors(&self, side: &str, cause: &str, count: u64) {
        let series = format!(r#"errors_total{{side="{side}",cause="{cause}"}}"#);
        self.wait_for_metric(&series, |errors| errors >= count);
        assert_eq!(self.metric(&series), count, "{series}");
    }

    pub(crate) fn decisions(&self, program: &str, subject: &str, verdict: &str) -> u64 {
        let labels = format!(r#"program="{program}",subject="{subject}",verdict="{verdict}""#);
        self.find_metric(&format!("decisions_total{{{labels}}}")).unwrap_or(0)
    }

    /// The value of `vestibule_SERIES`, labels included.
    pub(crate) fn metric(&self, series: &str) -> u64 {
        self.find_metric(series).unwrap_or_else(|| panic!("the proxy has no metric {series}"))
    }

    fn find_metric(&self, series: &str) -> Option<u64> {
        metric(self.process.tcp("admin").unwrap(), series)
    }
}
