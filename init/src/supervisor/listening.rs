//! Noticing that the program listens, without connecting to it: a probe would be its first client.

use std::convert::Infallible;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::unix::net::UnixDatagram;
use std::time::{Duration, Instant};

use enclave_runtime::Readiness;
use enclave_runtime::supervisor::{ProgramAddress, announce};
use vestibule_manifest::Manifest;
use vestibule_transport::Address;

const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// After this long, the parent is told what is awaited.
const SLOW_START: Duration = Duration::from_secs(2);

/// One port is enough, since a program may open its others much later, or never.
pub(super) async fn set_ready_when_it_listens(
    manifest: &Manifest,
    readiness: &Readiness,
) -> Infallible {
    let inside = manifest.ingress().iter().filter(|ingress| ingress.keyless().is_none());
    let addresses: Vec<_> = inside.map(|it| ProgramAddress::of(it).get().clone()).collect();
    // Such a program says when it is ready, and may want no more of us than `/enclave/attestation`.
    let says_so_itself = manifest.nitriding().is_some_and(|block| block.wait_for_app);
    let mut pause = FIRST_PAUSE;
    let mut unannounced_since = Some(Instant::now());
    while !says_so_itself && !addresses.is_empty() && !addresses.iter().any(has_listener) {
        if unannounced_since.take_if(|start| start.elapsed() >= SLOW_START).is_some() {
            let places = Vec::from_iter(addresses.iter().map(Address::to_string)).join(" or ");
            announce(&format!("waiting for the program to listen on {places}"));
        }
        tokio::time::sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause + pause / 8);
    }
    readiness.set(true);
    std::future::pending().await
}

fn has_listener(address: &Address) -> bool {
    match address {
        Address::Tcp { port, .. } => ["/proc/net/tcp", "/proc/net/tcp6"]
            .into_iter()
            .any(|table| std::fs::read_to_string(table).is_ok_and(|table| lists(&table, *port))),
        // The file may be left from an earlier run. A live one refuses a datagram as the wrong type.
        Address::Unix(path) => (UnixDatagram::unbound().and_then(|probe| probe.connect(path)))
            .is_err_and(|error| error.raw_os_error() == Some(libc::EPROTOTYPE)),
        Address::Vsock { .. } => false,
    }
}

fn lists(table: &str, port: u16) -> bool {
    const LISTENING: &str = "0A";
    let port = format!(":{port:04X}");
    table.lines().any(|line| {
        let mut fields = line.split_whitespace();
        fields.nth(1).is_some_and(|local| local.strip_suffix(&port).is_some_and(is_reached))
            && fields.nth(1) == Some(LISTENING)
    })
}

/// Whether our connections get to a listener on this address, which the kernel prints as 32-bit words.
fn is_reached(hex: &str) -> bool {
    let word = |index: usize| u32::from_str_radix(hex.get(index * 8..)?.get(..8)?, 16).ok();
    let bytes = Vec::from_iter((0..4).map_while(word).flat_map(u32::to_ne_bytes));
    let ipv4 = <[u8; 4]>::try_from(&*bytes).map(IpAddr::from);
    let address = ipv4.or_else(|_| <[u8; 16]>::try_from(&*bytes).map(IpAddr::from));
    address.map(|address| address.to_canonical()).is_ok_and(|address| {
        address.is_unspecified() || address == Ipv4Addr::LOCALHOST || address == Ipv6Addr::LOCALHOST
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_listening_socket_counts() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let client = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        assert!(has_listener(&listener.local_addr().unwrap().into()));
        assert!(!has_listener(&client.local_addr().unwrap().into()));

        let elsewhere = std::net::TcpListener::bind("127.0.0.2:0").unwrap();
        assert!(!has_listener(&elsewhere.local_addr().unwrap().into()));

        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("socket");
        let listener = std::os::unix::net::UnixListener::bind(&path).unwrap();
        assert!(has_listener(&Address::Unix(path.clone())));
        drop(listener);
        assert!(!has_listener(&Address::Unix(path)));
    }
}
