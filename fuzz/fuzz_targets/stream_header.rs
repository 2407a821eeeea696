//! A stream's header and the control messages behind it.
#![no_main]

use std::pin::pin;
use std::task::{Context, Poll, Waker};

use vestibule_transport::protocol::StreamHeader;
use vestibule_transport::protocol::control::Message;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = StreamHeader::decode(bytes);
    let mut input = bytes;
    let Ok(header) = now(StreamHeader::read(&mut input)) else { return };
    // An IPv4 address in IPv6's form is written as IPv4, so compare from the second trip on.
    let encoded = header.encode();
    assert_eq!(StreamHeader::decode(&encoded).expect("our own header").encode(), encoded);
    while let Ok(Some(message)) = now(Message::read(&mut input)) {
        let mut wire = Vec::new();
        now(message.write(&mut wire)).expect("room in a vector");
        assert_eq!(now(Message::read(&mut &wire[..])).expect("our own message"), Some(message));
    }
});

fn now<T>(future: impl Future<Output = T>) -> T {
    match pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(value) => value,
        Poll::Pending => unreachable!("memory is always ready"),
    }
}
