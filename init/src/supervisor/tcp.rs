//! Passes the bytes of a port with `protocol: tcp` on to the program.

use std::io;

use enclave_runtime::supervisor::ProgramAddress;
use enclave_runtime::{Builder, Stream};
use vestibule_manifest::{Manifest, Protocol};
use vestibule_transport::relay::Relay;
use vestibule_transport::{Counters, Truncation, bridge};

pub(super) fn add_handlers(builder: Builder, manifest: &Manifest) -> Builder {
    let ports = manifest.ingress().iter().filter(|ingress| ingress.protocol == Protocol::Tcp);
    ports.fold(builder, |builder, ingress| {
        let program = ProgramAddress::of(ingress);
        builder.tcp(ingress.listen_port, move |client| forward(client, program.clone()))
    })
}

async fn forward(client: Stream, program: ProgramAddress) -> io::Result<()> {
    let mut program = program.connect().await.map_err(io::Error::other)?;
    program.reset_unless_finished()?;
    let counters = Counters::default();
    let limits = Relay::new(&counters);
    let Err(error) = bridge(client, &mut program, Truncation::Abort, &limits).await else {
        return Ok(());
    };
    limits.linger(&error, &program).await;
    Err(error.cause)
}
