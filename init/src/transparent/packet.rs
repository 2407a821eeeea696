//! Reading and rewriting IPv4 packets.

use std::net::SocketAddrV4;
use std::ops::Range;

use etherparse::icmpv4::DestUnreachableHeader;
use etherparse::{Icmpv4Type, IpNumber, Ipv4HeaderSlice, PacketBuilder, TcpHeaderSlice, UdpSlice};

const TTL: u8 = 64;
/// Where an IPv4 header has its two addresses, and a TCP header its checksum.
const ADDRESSES: Range<usize> = 12..20;
const CHECKSUM: usize = 16;

pub(super) enum Packet {
    Tcp(Segment),
    /// With where its payload lies.
    Udp(Ends, Range<usize>),
    Other,
}

/// The two ends of a flow of UDP datagrams.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Ends {
    pub(super) program: SocketAddrV4,
    pub(super) remote: SocketAddrV4,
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
            (IpNumber::UDP, _) => {
                UdpSlice::from_slice(&bytes[offset..]).map_or(Self::Other, |udp| {
                    let program = SocketAddrV4::new(ip.source_addr(), udp.source_port());
                    let remote = SocketAddrV4::new(ip.destination_addr(), udp.destination_port());
                    let start = offset + udp.header_len();
                    Self::Udp(Ends { program, remote }, start..start + udp.payload().len())
                })
            }
            _ => Self::Other,
        }
    }
}

impl Segment {
    /// Swaps its addresses, and gives it other ports. `bytes` are those that it was parsed from.
    pub(super) fn reflect(&self, bytes: &mut [u8], (source, destination): (u16, u16)) {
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
        let Self { destination: from, source: to, .. } = self;
        let mut bytes = Vec::new();
        let reset = PacketBuilder::ipv4(from.ip().octets(), to.ip().octets(), TTL)
            .tcp(from.port(), to.port(), 0, 0)
            .rst()
            .ack(self.sequence.wrapping_add(1));
        reset.write(&mut bytes, &[]).expect("a vector takes any write");
        bytes
    }
}

impl Ends {
    /// A datagram for the program. It is empty if IPv4 cannot carry that much.
    pub(super) fn reply(&self, payload: &[u8]) -> Vec<u8> {
        datagram(self.remote, self.program, payload)
    }

    /// Tells the program that its datagram was refused, so that it gives up at once, or tries TCP.
    pub(super) fn port_unreachable(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        let error = PacketBuilder::ipv4(self.remote.ip().octets(), self.program.ip().octets(), TTL)
            .icmpv4(Icmpv4Type::DestinationUnreachable(DestUnreachableHeader::Port));
        let quoted = datagram(self.program, self.remote, &[]);
        error.write(&mut bytes, &quoted).expect("a vector takes any write");
        bytes
    }
}

fn datagram(from: SocketAddrV4, to: SocketAddrV4, payload: &[u8]) -> Vec<u8> {
    let builder = PacketBuilder::ipv4(from.ip().octets(), to.ip().octets(), TTL);
    let builder = builder.udp(from.port(), to.port());
    let mut bytes = Vec::with_capacity(builder.size(payload.len()));
    builder.write(&mut bytes, payload).map_or(Vec::new(), |()| bytes)
}

#[cfg(test)]
mod tests {
    use etherparse::{NetSlice, SlicedPacket, TransportSlice};
    use proptest::prelude::*;

    use super::*;

    fn packet(from: ([u8; 4], u16), to: ([u8; 4], u16)) -> Vec<u8> {
        let mut bytes = Vec::new();
        let builder = PacketBuilder::ipv4(from.0, to.0, TTL).tcp(from.1, to.1, 77, 1000).syn();
        builder.write(&mut bytes, b"odd").unwrap();
        bytes
    }

    #[test]
    fn a_packet_that_is_reflected_equals_one_that_was_built_so() {
        let own = [198, 18, 0, 1];
        let remote = [10, 1, 2, 3];
        for port in 1..=u16::MAX {
            let mut bytes = packet((own, 40_000), (remote, 443));
            let Packet::Tcp(segment) = Packet::parse(&bytes) else { panic!("it is TCP") };
            segment.reflect(&mut bytes, (40_000, port));
            assert_eq!(bytes, packet((remote, 40_000), (own, port)));
        }
    }

    /// A whole TCP packet, with options in both headers.
    fn any_packet() -> impl Strategy<Value = Vec<u8>> {
        let fields = any::<([u8; 4], [u8; 4], u16, u16, u32, bool)>();
        let payload = prop::collection::vec(any::<u8>(), 0..64);
        (fields, 0..=10_usize, 0..=10_usize, payload).prop_map(
            |(fields, ip_words, tcp_words, payload)| {
                let (from, to, source, destination, sequence, is_syn) = fields;
                let mut ip = etherparse::Ipv4Header::new(0, TTL, IpNumber::TCP, from, to).unwrap();
                ip.options = vec![1; 4 * ip_words][..].try_into().unwrap();
                let mut tcp = etherparse::TcpHeader::new(source, destination, sequence, 1000);
                tcp.syn = is_syn;
                tcp.set_options_raw(&vec![1; 4 * tcp_words]).unwrap();
                let mut bytes = Vec::new();
                let builder =
                    PacketBuilder::ip(etherparse::IpHeaders::Ipv4(ip, Default::default()));
                builder.tcp_header(tcp).write(&mut bytes, &payload).unwrap();
                bytes
            },
        )
    }

    proptest! {
        #[test]
        fn a_rewritten_packet_keeps_its_payload_and_has_true_checksums(
            original in any_packet(),
            ports: (u16, u16),
        ) {
            let Packet::Tcp(segment) = Packet::parse(&original) else { panic!("it is TCP") };
            let mut bytes = original.clone();
            segment.reflect(&mut bytes, ports);

            let sliced = SlicedPacket::from_ip(&bytes).unwrap();
            let (Some(NetSlice::Ipv4(ip)), Some(TransportSlice::Tcp(tcp))) = (sliced.net, sliced.transport)
            else {
                panic!("it is no longer TCP")
            };
            let ip = ip.header().to_header();
            prop_assert_eq!(ip.source, segment.destination.ip().octets());
            prop_assert_eq!(ip.destination, segment.source.ip().octets());
            prop_assert_eq!((tcp.source_port(), tcp.destination_port()), ports);
            prop_assert!(original.ends_with(tcp.payload()));
            prop_assert_eq!(ip.header_checksum, ip.calc_header_checksum());
            // In ones' complement, 0 and 0xffff are the same number.
            let checksum = tcp.calc_checksum_ipv4(ip.source, ip.destination).unwrap();
            prop_assert_eq!(tcp.checksum() % 0xffff, checksum % 0xffff);
        }

        #[test]
        fn a_damaged_packet_is_answered_to_its_own_source_or_ignored(
            mut bytes in any_packet(),
            edits in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 0..8),
            length in 0..200_usize,
        ) {
            for (index, byte) in edits {
                *index.get_mut(&mut bytes) = byte;
            }
            bytes.truncate(length);
            let source = bytes.get(12..16).map(<[u8]>::to_vec);
            let answer = match Packet::parse(&bytes) {
                Packet::Tcp(segment) => {
                    segment.reflect(&mut bytes, (1, 2));
                    segment.refusal()
                }
                Packet::Udp(ends, payload) => ends.reply(&bytes[payload]),
                Packet::Other => Vec::new(),
            };
            if !answer.is_empty() {
                prop_assert!(SlicedPacket::from_ip(&answer).is_ok());
                prop_assert_eq!(answer.get(16..20), source.as_deref());
            }
        }
    }
}
