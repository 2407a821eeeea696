//! Carries one client into the enclave as a stream on a link.

use std::sync::Arc;

use vestibule_transport::Socket;
use vestibule_transport::link::StreamHeader;
use vestibule_transport::relay::Relay;

use crate::server::Worker;

pub(crate) async fn serve(worker: Arc<Worker>, client: Socket, port: u16) {
    let connection = worker.metrics.connection();
    let Some(address) = client.peer() else { return };
    let opening = StreamHeader { client: address, port }.encode();
    let stream = match worker.links.open(&opening).await {
        Ok(stream) => stream,
        Err(error) => return connection.refuse(&client, &error),
    };
    drop(opening);
    connection.end(Relay::new(&worker.metrics.transport).over_link(&client, &stream).await);
}
