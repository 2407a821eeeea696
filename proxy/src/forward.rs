//! Carries one client to a raw route's target, on a connection of its own.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use vestibule_transport::relay::Relay;
use vestibule_transport::{Address, Network, Socket};

use crate::server::Worker;

#[derive(Debug)]
pub(crate) struct Route {
    network: Network,
    target: Address,
    /// So that a target that is down costs one warning, not one for each client.
    is_failing: AtomicBool,
}

impl Route {
    pub(crate) fn new(network: Network, target: Address) -> Self {
        Self { network, target, is_failing: false.into() }
    }
}

pub(crate) async fn serve(worker: Arc<Worker>, client: Socket, route: Arc<Route>) {
    let connection = worker.metrics.connection();
    // Boxed, or every idle connection would keep the memory that connecting needed.
    let connected = Box::pin(route.network.connect(&route.target)).await;
    let was_failing = route.is_failing.swap(connected.is_err(), Relaxed);
    let target = match connected {
        Ok(target) => target,
        Err(error) => {
            if !was_failing {
                tracing::warn!("{error}");
            }
            return connection.refuse(&client, &error);
        }
    };
    connection.end(Relay::new(&worker.metrics.transport).sockets(&client, &target).await);
}
