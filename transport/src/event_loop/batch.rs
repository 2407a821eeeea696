//! Many reads or writes that never wait, by either driver.

use std::io;
use std::os::fd::BorrowedFd;

use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, recv, send};

use super::IoDriver;
use super::ring::Ring;

/// For fewer, the ring costs more than the calls that it saves.
const SMALLEST_BATCH: usize = 3;

pub(super) struct Batcher {
    ring: Option<Ring>,
    results: Vec<rustix::io::Result<usize>>,
}

impl Batcher {
    pub(super) fn new(driver: IoDriver) -> io::Result<Self> {
        let ring = (driver == IoDriver::IoUring).then(Ring::new).transpose()?;
        Ok(Self { ring, results: Vec::new() })
    }

    /// Reads each socket into its buffer, and returns the results in the same order.
    pub(super) fn receive_all(
        &mut self,
        reads: &mut [(BorrowedFd<'_>, &mut [u8])],
    ) -> &[rustix::io::Result<usize>] {
        self.results.clear();
        match self.ring.as_mut().filter(|_| reads.len() >= SMALLEST_BATCH) {
            Some(ring) => {
                self.results.resize(reads.len(), Err(Errno::CANCELED));
                ring.receive_all(reads, &mut self.results);
            }
            None => self.results.extend(reads.iter_mut().map(|(socket, buffer)| {
                recv(socket, &mut **buffer, RecvFlags::empty()).map(|(count, _)| count)
            })),
        }
        &self.results
    }

    /// Writes to each socket, which may appear only once, and returns the results in the same order.
    pub(super) fn send_all(
        &mut self,
        writes: &[(BorrowedFd<'_>, &[u8])],
    ) -> &[rustix::io::Result<usize>] {
        self.results.clear();
        match self.ring.as_mut().filter(|_| writes.len() >= SMALLEST_BATCH) {
            Some(ring) => {
                self.results.resize(writes.len(), Err(Errno::CANCELED));
                ring.send_all(writes, &mut self.results);
            }
            None => self.results.extend(
                writes.iter().map(|(socket, bytes)| send(socket, bytes, SendFlags::NOSIGNAL)),
            ),
        }
        &self.results
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::fd::AsFd;
    use std::os::unix::net::UnixStream;

    use super::*;

    /// Sockets with nothing to read, a message, an end and a reset, and more of them than a ring holds.
    fn sockets() -> Vec<(UnixStream, Option<UnixStream>)> {
        let pair = |index| {
            let (mut ours, mut theirs) = UnixStream::pair().unwrap();
            ours.set_nonblocking(true).unwrap();
            match index % 4 {
                1 => write!(theirs, "{index:03}").unwrap(),
                3 => ours.write_all(b"unread").unwrap(),
                _ => {}
            }
            (ours, (index % 4 < 2).then_some(theirs))
        };
        (0..300).map(pair).collect()
    }

    #[test]
    fn both_drivers_give_each_socket_its_own_result_and_never_wait() {
        let batchers = [IoDriver::IoUring, IoDriver::Epoll].map(Batcher::new);
        for mut batcher in batchers.into_iter().flatten() {
            let sockets = sockets();
            let mut buffers = [[0; 8]; 300];
            let reads =
                sockets.iter().zip(&mut buffers).map(|((it, _), into)| (it.as_fd(), &mut into[..]));
            let results = batcher.receive_all(&mut Vec::from_iter(reads));
            assert_eq!(
                results,
                [Err(Errno::AGAIN), Ok(3), Ok(0), Err(Errno::CONNRESET)].repeat(75)
            );
            assert_eq!(&buffers[297][..3], b"297");

            let bytes = vec![7; 1 << 20];
            let writes =
                Vec::from_iter(sockets[..4].iter().map(|(it, _)| (it.as_fd(), &bytes[..])));
            let results = batcher.send_all(&writes);
            assert!(matches!(
                results,
                [Ok(1..1_000_000), Ok(_), Err(Errno::PIPE), Err(Errno::PIPE)]
            ));
            assert_eq!(batcher.send_all(&writes)[..2], [Err(Errno::AGAIN); 2]);
        }
    }
}
