//! One contender with its clients, and what one turn of their load costs.
//!
//! The load generator sends the small requests, with the clients of its gate. `bulk-client` moves bulk.

use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use vestibule_measure::turns::Turn;
use vestibule_measure::units::micros;

use super::client::Client;
use super::contenders::Contender;
use super::cpu::{CpuClocks, PARENT_CORE, pinned};
use super::enclave::{Enclave, Page};
use super::parent::Parent;
use super::workload::Workload;
use crate::cargo::Built;

/// Bulk starts this long before the small requests beside it, and runs at least as long after them.
const BULK_MARGIN: Duration = Duration::from_millis(15);

/// Closing connections is part of a turn's cost, and must not fall into the next contender's turn.
const SETTLING_TIME: Duration = Duration::from_millis(1);

/// One turn. CPU is in microseconds for each of the turn's units.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Sample {
    pub(super) turn: Turn,
    pub(super) parent_cpu: f64,
    pub(super) enclave_cpu: f64,
    /// The megabytes a second of the bulk beside the requests.
    pub(super) bulk_rate: f64,
}

/// The fields stop in this order.
pub(super) struct Load<'a> {
    pub(super) contender: Contender,
    measured: Client,
    bulk_beside: Option<Client>,
    parent: Parent,
    enclave: &'a Enclave,
}

impl<'a> Load<'a> {
    pub(super) fn connect(
        built: &Built,
        enclave: &'a Enclave,
        contender: Contender,
        workload: Workload,
        page: Page,
    ) -> Result<Self> {
        let parent = Parent::start(built, enclave, contender, workload)?;
        let address = parent.address;
        let bulk = || {
            let mut client = pinned(PARENT_CORE, built.path("bulk-client")?);
            client.arg(address.to_string());
            client.arg(if workload.uploads() { "up" } else { "down" });
            Client::start(client.arg(workload.bulk_streams().to_string()))
        };
        let requests = || {
            let scheme = if workload.uses_tls() { "https" } else { "http" };
            let mut client = pinned(PARENT_CORE, built.path("vestibule-loadgen")?);
            client.arg("turns").arg(format!("{scheme}://{address}{}", page.path()));
            client.arg(format!("--clients={}", workload.clients()));
            client.arg(format!("--reply-bytes={}", page.bytes()));
            client.args(workload.reconnects().then_some("--new-connections"));
            if enclave.attests(contender) {
                client.args(enclave.attestation(contender));
            } else if workload.uses_tls() {
                client.arg("--insecure");
            }
            Client::start(&mut client)
        };
        let has_requests = workload.clients() > 0;
        let measured = if has_requests { requests()? } else { bulk()? };
        let bulk_beside = (has_requests && workload.bulk_streams() > 0).then(bulk).transpose()?;
        Ok(Self { contender, measured, bulk_beside, parent, enclave })
    }

    pub(super) fn sample(&mut self, time: Duration) -> Result<Sample> {
        let parent = CpuClocks::of(&self.parent.process)?;
        let enclave = CpuClocks::of(&self.enclave.processes)?;
        let parent_before = parent.read()?;
        let enclave_before = enclave.read()?;

        if let Some(bulk) = &mut self.bulk_beside {
            bulk.begin_turn(time + 2 * BULK_MARGIN)?;
            sleep(BULK_MARGIN);
        }
        let turn = self.measured.take_turn(time)?;
        let bulk = self.bulk_beside.as_mut().map(Client::finish_turn).transpose()?;
        sleep(SETTLING_TIME);

        Ok(Sample {
            turn,
            parent_cpu: micros(parent.read()? - parent_before) / turn.units,
            enclave_cpu: micros(enclave.read()? - enclave_before) / turn.units,
            bulk_rate: bulk.map_or(0.0, |bulk| bulk.rate()),
        })
    }
}
