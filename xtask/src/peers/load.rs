//! One measurement of a workload. wrk sends requests, and `bulk-client` bulk.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use test_support::process::output;

use super::contenders::Running;
use super::workload::Workload;
use super::{CLIENT_CORE, pinned};
use crate::cargo::Built;

/// Bulk starts this long before the small requests beside it, and ends as long after them.
const BULK_MARGIN: Duration = Duration::from_millis(100);

/// The longest that the app is given to close a measurement's connections.
const SETTLING_LIMIT: Duration = Duration::from_secs(2);
const SETTLING_STEP: Duration = Duration::from_millis(20);

/// One measurement. A unit is a request, or a megabyte where there is only bulk. Times are in
/// microseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Sample {
    pub(super) units: f64,
    pub(super) units_per_second: f64,
    pub(super) p50: f64,
    pub(super) p99: f64,
    pub(super) proxy_cpu_per_unit: f64,
    pub(super) server_cpu_per_unit: f64,
    /// The rate of the bulk beside the requests.
    pub(super) megabytes_per_second: f64,
}

impl Workload {
    pub(super) fn measure(
        self,
        built: &Built,
        one: &Running<'_>,
        time: Duration,
    ) -> Result<Sample> {
        let server = one.server();
        let descriptors = server.descriptors()?;
        let proxy_before = one.proxy_cpu_time()?;
        let server_before = server.cpu_time()?;
        let mut sample = self.apply(built, one.address, time)?;

        // Closing is part of the cost, and must not fall into the next contender's turn.
        let start = Instant::now();
        while server.descriptors()? > descriptors && start.elapsed() < SETTLING_LIMIT {
            std::thread::sleep(SETTLING_STEP);
        }
        std::thread::sleep(SETTLING_STEP);
        let per_unit = |cpu: Duration| cpu.as_secs_f64() * 1e6 / sample.units.max(1.0);
        sample.proxy_cpu_per_unit = per_unit(one.proxy_cpu_time()? - proxy_before);
        sample.server_cpu_per_unit = per_unit(server.cpu_time()? - server_before);
        Ok(sample)
    }

    fn apply(self, built: &Built, address: SocketAddr, time: Duration) -> Result<Sample> {
        let bulk = |streams: &str, time: Duration| -> Result<Sample> {
            let direction = if self.uploads() { "up" } else { "down" };
            let mut client = pinned(CLIENT_CORE, built.path("bulk-client")?);
            client.arg(address.to_string()).args([direction, streams]);
            let report = output(client.arg(time.as_secs_f64().to_string()))?;
            let (bytes, seconds) =
                report.trim().split_once(' ').context("bulk-client printed no result")?;
            let units = bytes.parse::<f64>()? / 1e6;
            let units_per_second = units / seconds.parse::<f64>()?;
            Ok(Sample { units, units_per_second, ..Sample::default() })
        };
        match self {
            Self::KeepAlive => wrk(address, time, &["-c100"]),
            Self::ManyClients => wrk(address, time * 2, &["-c1000"]),
            Self::NewConnections => wrk(address, time, &["-c100", "-H", "Connection: close"]),
            Self::OneClient => wrk(address, time, &["-c1"]),
            Self::Download | Self::Upload => bulk("1", time),
            Self::BesideDownloads | Self::BesideUploads => std::thread::scope(|scope| {
                let beside = scope.spawn(|| bulk("4", time + 2 * BULK_MARGIN));
                std::thread::sleep(BULK_MARGIN);
                let small = wrk(address, time, &["-c4"])?;
                let beside = beside.join().ok().context("the bulk's thread panicked")??;
                Ok(Sample { megabytes_per_second: beside.units_per_second, ..small })
            }),
        }
    }
}

fn wrk(address: SocketAddr, time: Duration, args: &[&str]) -> Result<Sample> {
    // wrk's own limit is in whole seconds. When it is interrupted, it reports as usual.
    let mut wrk = pinned(CLIENT_CORE, "timeout");
    wrk.args(["--foreground", "--preserve-status", "--signal=INT"]);
    wrk.arg(time.as_secs_f64().to_string());
    wrk.args(["wrk", "-t1", "-d1h", "--timeout", "10s", "--latency"]).args(args);
    let report = output(wrk.arg(format!("http://{address}/hello-world")))?;
    read_report(&report).with_context(|| format!("wrk printed:\n{report}"))
}

fn read_report(report: &str) -> Result<Sample> {
    ensure!(!report.contains("errors") && !report.contains("Non-2xx"), "some requests failed");
    let after = |label: &str| {
        let found = report.lines().find_map(|line| line.trim().strip_prefix(label));
        found.map(str::trim).with_context(|| format!("no {label}"))
    };
    let requests = report.lines().find_map(|line| Some(line.split_once(" requests in")?.0));
    Ok(Sample {
        units: requests.context("no count of requests")?.trim().parse()?,
        units_per_second: after("Requests/sec:")?.parse()?,
        p50: microseconds(after("50%")?)?,
        p99: microseconds(after("99%")?)?,
        ..Sample::default()
    })
}

fn microseconds(time: &str) -> Result<f64> {
    for (unit, scale) in [("us", 1.0), ("ms", 1e3), ("s", 1e6)] {
        if let Some(number) = time.strip_suffix(unit) {
            return Ok(number.parse::<f64>()? * scale);
        }
    }
    bail!("{time:?} is not a time")
}

#[cfg(test)]
mod tests {
    use super::*;

    const REPORT: &str = "  Latency Distribution
     50%  850.00us
     99%    2.50ms
  33000 requests in 700.10ms, 2.74MB read
Requests/sec:  47136.12
";

    #[test]
    fn a_report_counts_only_if_every_request_succeeded() {
        let Sample { units, units_per_second, p50, p99, .. } = read_report(REPORT).unwrap();
        assert_eq!([units, units_per_second, p50, p99], [33000.0, 47136.12, 850.0, 2500.0]);
        assert!(read_report(&format!("{REPORT}  Socket errors: connect 0, read 2")).is_err());
        assert!(read_report(&format!("{REPORT}  Non-2xx or 3xx responses: 9")).is_err());
    }
}
