//! The addresses that stand for names, in 198.18.0.0/15. That range is set aside for benchmarks,
//! so no real host has one.

use std::collections::HashMap;
use std::net::{Ipv4Addr, SocketAddrV4};

use vestibule_manifest::Destination;

use super::RESOLVER;

const FIRST: u32 = RESOLVER.to_bits() + 1;
const CAPACITY: u32 = (1 << 17) - 4;

/// Once every address is taken, a new name gets one that has gone unused for long.
#[derive(Default)]
pub(super) struct Names {
    /// Each address's name, and whether it was used since the hand last passed.
    slots: Vec<(String, bool)>,
    offsets: HashMap<String, u32>,
    hand: u32,
}

impl Names {
    pub(super) fn address(&mut self, name: &str) -> Ipv4Addr {
        let offset = self.offsets.get(name).copied().unwrap_or_else(|| self.assign(name));
        self.slots[offset as usize].1 = true;
        Ipv4Addr::from_bits(FIRST + offset)
    }

    pub(super) fn name(&self, address: Ipv4Addr) -> Option<&str> {
        Some(&self.slots.get(address.to_bits().wrapping_sub(FIRST) as usize)?.0)
    }

    /// What a program means by `address`. An address of ours that no name has means nothing.
    pub(super) fn destination(&mut self, address: SocketAddrV4) -> Option<Destination> {
        let offset = address.ip().to_bits().wrapping_sub(FIRST);
        if offset >= CAPACITY {
            return address.to_string().parse().ok();
        }
        let (name, was_used) = self.slots.get_mut(offset as usize)?;
        *was_used = true;
        Destination::new(name, address.port()).ok()
    }

    fn assign(&mut self, name: &str) -> u32 {
        loop {
            let offset = self.hand;
            self.hand = (offset + 1) % CAPACITY;
            match self.slots.get_mut(offset as usize) {
                None => self.slots.push((name.to_owned(), true)),
                Some((_, was_used @ true)) => {
                    *was_used = false;
                    continue;
                }
                Some((old, _)) => drop(self.offsets.remove(&std::mem::replace(old, name.into()))),
            }
            self.offsets.insert(name.to_owned(), offset);
            return offset;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_in_use_keeps_its_address_while_others_come_and_go() {
        let mut names = Names::default();
        let mut meant =
            |address: &str| Some(names.destination(address.parse().unwrap())?.to_string());
        assert_eq!(meant("10.0.0.1:80").unwrap(), "10.0.0.1:80");
        assert_eq!(meant("198.18.0.9:80"), None);

        names.address("first.test");
        let database = SocketAddrV4::new(names.address("db.test"), 5432);
        for count in 0..3 * CAPACITY {
            assert_eq!(names.address(&format!("n{count}.test")).octets()[1] & !1, 18);
            assert_eq!(names.destination(database).unwrap().host(), "db.test");
        }
        assert_eq!(names.offsets.len(), CAPACITY as usize);
    }
}
