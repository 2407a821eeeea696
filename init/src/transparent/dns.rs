//! Reading a program's DNS question, and writing its reply.

use std::net::Ipv4Addr;

use simple_dns::rdata::{OPT, RData};
use simple_dns::{
    CLASS, Name, OPCODE, Packet, PacketFlag, QCLASS, QTYPE, RCODE, ResourceRecord, TYPE,
};

const HEADER_LEN: usize = 12;
/// Where a header counts its authority and additional records.
const OTHER_SECTIONS: std::ops::Range<usize> = 8..12;
/// What a client takes over UDP if it does not say, and what IPv4 can carry.
const SMALLEST_DATAGRAM: u16 = 512;
const LARGEST_DATAGRAM: u16 = 65_507;

/// Of the records that we make up.
const TTL_SECONDS: u32 = 60;

pub(super) const A: u16 = 1;
pub(super) const PTR: u16 = 12;
pub(super) const AAAA: u16 = 28;
pub(super) const ANY: u16 = 255;
/// Zone transfers and the like, which ask for no one type (RFC 6895).
const META_TYPES: std::ops::Range<u16> = 128..ANY;

pub(super) struct Question {
    /// In lower case, with no dot at its end.
    pub(super) name: String,
    pub(super) kind: u16,
    /// It is an ordinary question about the Internet.
    pub(super) is_supported: bool,
    id: u16,
    asked: simple_dns::Question<'static>,
    /// The size of datagram that its sender takes, if it says.
    datagram_size: Option<u16>,
}

pub(super) enum Outcome {
    Address(Ipv4Addr),
    Pointer(String),
    /// A reply that the parent says it was given.
    Upstream(Vec<u8>),
    NoRecords,
    Error(RCODE),
}

/// The library refuses a question about a type that it does not know, though it can hold the records.
/// So this takes the type out of a packet's first question, and puts `A` in its place.
fn take_type(packet: &mut [u8]) -> Option<u16> {
    let mut end = HEADER_LEN;
    while let length @ 1.. = *packet.get(end)? {
        end += 1 + usize::from(length);
    }
    let field = packet.get_mut(end + 1..)?.first_chunk_mut()?;
    Some(u16::from_be_bytes(std::mem::replace(field, A.to_be_bytes())))
}

impl Question {
    pub(super) fn parse(query: &[u8]) -> Option<Self> {
        let mut query = query.to_vec();
        let kind = take_type(&mut query)?;
        let query = Packet::parse(&query).ok().filter(|it| !it.has_flags(PacketFlag::RESPONSE))?;
        let mut asked = query.questions.first()?.clone().into_owned();
        asked.qtype = QTYPE::TYPE(kind.into());
        Some(Self {
            name: asked.qname.to_string().to_ascii_lowercase(),
            kind,
            is_supported: query.opcode() == OPCODE::StandardQuery
                && matches!(asked.qclass, QCLASS::CLASS(CLASS::IN) | QCLASS::ANY)
                && !META_TYPES.contains(&kind),
            id: query.id(),
            asked,
            datagram_size: query.opt().map(|options| options.udp_packet_size),
        })
    }

    /// The address whose name a `PTR` question asks for.
    pub(super) fn reversed_address(&self) -> Option<Ipv4Addr> {
        let address: Ipv4Addr = self.name.strip_suffix(".in-addr.arpa")?.parse().ok()?;
        Some(Ipv4Addr::from_bits(address.to_bits().swap_bytes())).filter(|_| self.kind == PTR)
    }

    /// Over UDP, a reply that is too large says so and has no records, and the client then uses TCP.
    pub(super) fn reply(&self, outcome: Outcome, is_udp: bool) -> Option<Vec<u8>> {
        let mut reply = Packet::new_reply(self.id);
        reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
        reply.questions.push(self.asked.clone());
        *reply.opt_mut() = self.datagram_size.map(|_| OPT {
            opt_codes: Vec::new(),
            udp_packet_size: LARGEST_DATAGRAM,
            version: 0,
        });
        let records = match outcome {
            Outcome::Address(address) => Ok(vec![(TTL_SECONDS, RData::A(address.into()))]),
            Outcome::Pointer(name) => {
                let name = Name::new_unchecked(&name).into_owned();
                Ok(vec![(TTL_SECONDS, RData::PTR(name.into()))])
            }
            Outcome::Upstream(reply) => self.records_in(reply).ok_or(RCODE::ServerFailure),
            Outcome::NoRecords => Ok(Vec::new()),
            Outcome::Error(code) => Err(code),
        };
        *reply.rcode_mut() = records.as_ref().err().copied().unwrap_or(RCODE::NoError);
        let record =
            |(ttl, data)| ResourceRecord::new(self.asked.qname.clone(), CLASS::IN, ttl, data);
        reply.answers.extend(records.into_iter().flatten().map(record));

        let size = self.datagram_size.unwrap_or(0).clamp(SMALLEST_DATAGRAM, LARGEST_DATAGRAM);
        let bytes = reply.build_bytes_vec_compressed().ok()?;
        if bytes.len() <= usize::from(if is_udp { size } else { u16::MAX }) {
            return Some(bytes);
        }
        reply.answers.clear();
        reply.set_flags(PacketFlag::TRUNCATION);
        reply.build_bytes_vec_compressed().ok()
    }

    /// Only the answers of the type that was asked for, which become the asked name's own. So the
    /// parent can give no address for any name, and no alias that a client would have to follow.
    fn records_in(&self, mut reply: Vec<u8>) -> Option<Vec<(u32, RData<'static>)>> {
        reply.get_mut(OTHER_SECTIONS)?.fill(0);
        take_type(&mut reply)?;
        let answers = Packet::parse(&reply).ok()?.answers.into_iter();
        let wanted = answers.filter(|record| record.rdata.type_code() == TYPE::from(self.kind));
        Some(wanted.map(|record| (record.ttl, record.rdata.into_owned())).collect())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const QUERY: &[u8] = b"\x12\x34\x01\0\0\x01\0\0\0\0\0\0\x01A\x04test\0\0\x10\0\x01";
    /// An alias, its text, an address among the answers, and another among the additional records.
    const UPSTREAM: &[u8] = b"\0\0\x81\x80\0\x01\0\x03\0\0\0\x01\x01a\x04test\0\0\x10\0\x01\
        \xc0\x0c\0\x05\0\x01\0\0\0\x09\0\x04\x01b\xc0\x0e\
        \xc0\x24\0\x10\0\x01\0\0\0\x07\0\x03\x02hi\
        \xc0\x0c\0\x01\0\x01\0\0\0\x07\0\x04\x7f\0\0\x01\
        \xc0\x24\0\x01\0\x01\0\0\0\x07\0\x04\x7f\0\0\x01";

    #[test]
    fn the_parents_reply_gives_only_records_of_the_asked_type_and_name() {
        let question = Question::parse(QUERY).unwrap();
        assert_eq!((&*question.name, question.kind), ("a.test", 16));
        let reply = question.reply(Outcome::Upstream(UPSTREAM.into()), true).unwrap();
        let header = b"\x12\x34\x81\x80\0\x01\0\x01\0\0\0\0";
        let text = b"\xc0\x0c\0\x10\0\x01\0\0\0\x07\0\x03\x02hi";
        assert_eq!(reply, [header, &QUERY[12..], text].concat());
    }

    proptest! {
        #[test]
        fn a_damaged_reply_never_gives_an_address_and_a_damaged_query_never_panics(
            edits in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4),
        ) {
            let damaged = |packet: &[u8]| {
                let mut packet = packet.to_vec();
                edits.iter().for_each(|(index, byte)| *index.get_mut(&mut packet) = *byte);
                packet
            };
            let outcome = || Outcome::Upstream(damaged(UPSTREAM));
            let reply = Question::parse(QUERY).unwrap().reply(outcome(), true).unwrap();
            let reply = Packet::parse(&reply).unwrap();
            prop_assert!(reply.answers.iter().all(|it| it.rdata.type_code() == TYPE::TXT));
            Question::parse(&damaged(QUERY)).and_then(|question| question.reply(outcome(), true));
        }
    }
}
