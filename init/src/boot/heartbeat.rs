//! Telling nitro-cli that the enclave has booted. Without this it ends the enclave.

use std::io::{self, Read, Write};
use std::time::Duration;

use socket2::{Domain, SockAddr, Socket, Type};

use super::Guest;

const PARENT_CID: u32 = 3;
const PORT: u32 = 9000;
const BEAT: u8 = 0xb7;
const TIMEOUT: Duration = Duration::from_secs(30);

pub(super) fn send(_: &Guest) -> io::Result<()> {
    let parent = Socket::new(Domain::VSOCK, Type::STREAM, None)?;
    parent.connect(&SockAddr::vsock(PARENT_CID, PORT))?;
    parent.set_read_timeout(Some(TIMEOUT))?;
    exchange(parent)
}

fn exchange(mut parent: impl Read + Write) -> io::Result<()> {
    let mut answer = [0];
    parent.write_all(&[BEAT])?;
    parent.read_exact(&mut answer)?;
    match answer {
        [BEAT] => Ok(()),
        [other] => {
            Err(io::Error::other(format!("the parent answered {other:#04x}, not {BEAT:#04x}")))
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::Shutdown;
    use std::os::unix::net::UnixStream;

    use super::*;

    #[test]
    fn only_an_echo_is_an_answer() {
        for (answer, accepted) in [(&[0xb7][..], true), (&[0xb6], false), (&[], false)] {
            let (enclave, mut parent) = UnixStream::pair().unwrap();
            parent.write_all(answer).unwrap();
            parent.shutdown(Shutdown::Write).unwrap();
            assert_eq!(exchange(enclave).is_ok(), accepted, "{answer:?}");
            let mut heard = Vec::new();
            parent.read_to_end(&mut heard).unwrap();
            assert_eq!(heard, [0xb7]);
        }
    }
}
