//! The program's DNS server. It answers from the rules alone, so no question leaves the enclave.

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;

use simple_dns::rdata::RData;
use simple_dns::{CLASS, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE};
use tokio::net::UdpSocket;
use tokio::runtime::Handle;
use vestibule_manifest::Egress;
use vestibule_transport::lock;

use super::{OWN, Tunnel};

const TTL_SECONDS: u32 = 60;

pub(super) fn start(tunnel: Arc<Tunnel>, rules: Egress, worker: &Handle) -> io::Result<()> {
    let _worker = worker.enter();
    let socket = std::net::UdpSocket::bind((OWN, 53))?;
    socket.set_nonblocking(true)?;
    let socket = UdpSocket::from_std(socket)?;
    let address_of = move |name: &str| match name {
        // Many images have no /etc/hosts.
        "localhost" => Some(Ipv4Addr::LOCALHOST),
        _ if rules.permits_name(name) => Some(lock(&tunnel.names).address(name)),
        _ => None,
    };
    worker.spawn(async move {
        let mut query = [0; 1500];
        loop {
            if let Ok((length, asker)) = socket.recv_from(&mut query).await
                && let Some(reply) = answer(&query[..length], &address_of)
            {
                let _ = socket.send_to(&reply, asker).await;
            }
        }
    });
    Ok(())
}

/// A permitted name has one IPv4 address and no other record. Any other name does not exist.
fn answer(query: &[u8], address_of: impl Fn(&str) -> Option<Ipv4Addr>) -> Option<Vec<u8>> {
    let query = Packet::parse(query).ok().filter(|query| !query.has_flags(PacketFlag::RESPONSE))?;
    let question = query.questions.first()?;
    let mut reply = Packet::new_reply(query.id());
    reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
    reply.questions.push(question.clone());
    let name = question.qname.to_string().to_ascii_lowercase();
    let wants_address = question.qtype == QTYPE::TYPE(TYPE::A);
    match address_of(&name) {
        None => {
            // Programs ask for several kinds of record at once.
            if wants_address {
                tracing::info!("no egress rule permits the name {name:?}");
            }
            *reply.rcode_mut() = RCODE::NameError;
        }
        Some(address) if wants_address => {
            let name = question.qname.clone();
            let data = RData::A(address.into());
            reply.answers.push(ResourceRecord::new(name, CLASS::IN, TTL_SECONDS, data));
        }
        Some(_) => {}
    }
    reply.build_bytes_vec_compressed().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_permitted_name_exists_and_it_has_only_an_ipv4_address() {
        let ask = |name: &[u8], kind: u8| {
            let query = [b"\x12\x34\x01\0\0\x01\0\0\0\0\0\0", name, &[0, 0, kind, 0, 1]].concat();
            answer(&query, |name| (name == "a.test").then_some(OWN)).unwrap()
        };
        // The code, and the count of answers.
        let outcome = |reply: &[u8]| (reply[3] & 15, reply[7]);
        let found = ask(b"\x01A\x04test", 1);
        assert!(found.starts_with(b"\x12\x34") && found.ends_with(&OWN.octets()));
        assert_eq!(outcome(&found), (0, 1));
        assert_eq!(outcome(&ask(b"\x01a\x04test", 28)), (0, 0));
        assert_eq!(outcome(&ask(b"\x01b\x04test", 1)), (3, 0));
        assert_eq!(answer(b"\x12", |_| None), None);
    }
}
