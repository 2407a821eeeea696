//! Reading and rewriting IPv4 packets.

use std::net::SocketAddrV4;

use etherparse::icmpv4::DestUnreachableHeader;
use etherparse::{Icmpv4Type, IpNumber, Ipv4HeaderSlice, PacketBuilder, TcpHeaderSlice};

const TTL: u8 = 64;
/// Where an IPv4 header has its two addresses, and a TCP header its checksum.
const ADDRESSES: std::ops::Range<usize> = 12..20;
const CHECKSUM: usize = 16;

pub(super) enum Packet {
    Tcp(Segment),
    Udp,
    Other,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Segment {
    pub(super) source: SocketAddrV4,
    pub(super) destination: SocketAddrV4,
    /// A SYN with no ACK.
    pub(super) is_opening: bool,
    sequence: u32,
    checksum: u16,
    /// Where the TCP header begins.
    offset: usize,
}

impl Packet {
    pub(super) fn parse(bytes: &[u8]) -> Self {
        let Ok(ip) = Ipv4HeaderSlice::from_slice(bytes) else { return Self::Other };
        let offset = ip.slice().len();
        match (ip.protocol(), TcpHeaderSlice::from_slice(&bytes[offset..])) {
            _ if ip.is_fragmenting_payload() => Self::Other,
            (IpNumber::TCP, Ok(tcp)) => Self::Tcp(Segment {
                source: SocketAddrV4::new(ip.source_addr(), tcp.source_port()),
                destination: SocketAddrV4::new(ip.destination_addr(), tcp.destination_port()),
                is_opening: tcp.syn() && !tcp.ack(),
                sequence: tcp.sequence_number(),
                checksum: tcp.checksum(),
                offset,
            }),
            (IpNumber::UDP, _) => Self::Udp,
            _ => Self::Other,
        }
    }
}

impl Segment {
    /// Swaps its addresses, and gives it other ports. `bytes` are those that it was parsed from.
    pub(super) fn turn_round(&self, bytes: &mut [u8], (source, destination): (u16, u16)) {
        // Checksums are sums, so the swap changes neither. The ports' change is RFC 1624's.
        bytes[ADDRESSES].rotate_left(4);
        let terms =
            [!self.checksum, !self.source.port(), !self.destination.port(), source, destination];
        let sum = terms.into_iter().fold(0, |sum: u16, term| {
            let (sum, carry) = sum.overflowing_add(term);
            sum + u16::from(carry)
        });
        for (at, value) in [(0, source), (2, destination), (CHECKSUM, !sum)] {
            bytes[self.offset + at..][..2].copy_from_slice(&value.to_be_bytes());
        }
    }

    /// The reset that answers this SYN.
    pub(super) fn refusal(&self) -> Vec<u8> {
        let (from, to, mut bytes) = (self.destination, self.source, Vec::new());
        let reset = PacketBuilder::ipv4(from.ip().octets(), to.ip().octets(), TTL)
            .tcp(from.port(), to.port(), 0, 0)
            .rst()
            .ack(self.sequence.wrapping_add(1));
        reset.write(&mut bytes, &[]).expect("a vector takes any write");
        bytes
    }
}

/// The answer to a UDP packet, so that its sender gives up at once, or tries TCP.
pub(super) fn port_unreachable(packet: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    if let Ok(ip) = Ipv4HeaderSlice::from_slice(packet) {
        let error = PacketBuilder::ipv4(ip.destination(), ip.source(), TTL)
            .icmpv4(Icmpv4Type::DestinationUnreachable(DestUnreachableHeader::Port));
        let quoted = &packet[..packet.len().min(ip.slice().len() + 8)];
        error.write(&mut bytes, quoted).expect("a vector takes any write");
    }
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    fn packet(from: ([u8; 4], u16), to: ([u8; 4], u16)) -> Vec<u8> {
        let mut bytes = Vec::new();
        let builder = PacketBuilder::ipv4(from.0, to.0, TTL).tcp(from.1, to.1, 77, 1000).syn();
        builder.write(&mut bytes, b"odd").unwrap();
        bytes
    }

    #[test]
    fn a_packet_that_is_turned_round_equals_one_that_was_built_so() {
        let (own, remote) = ([198, 18, 0, 1], [10, 1, 2, 3]);
        for port in 1..=u16::MAX {
            let mut bytes = packet((own, 40_000), (remote, 443));
            let Packet::Tcp(segment) = Packet::parse(&bytes) else { panic!("it is TCP") };
            segment.turn_round(&mut bytes, (40_000, port));
            assert_eq!(bytes, packet((remote, 40_000), (own, port)));
        }
    }
}
