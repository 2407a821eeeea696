//! Asking the system's resolver for records of any type.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int};
use std::sync::Arc;
use std::sync::LazyLock;

use tokio::sync::Semaphore;
use vestibule_transport::protocol::egress::{Answer, MAX_REPLY};

const CLASS_IN: c_int = 1;
/// Values of `h_errno`.
const HOST_NOT_FOUND: c_int = 1;
const NO_DATA: c_int = 4;

/// Each query blocks a thread, which connections need for their look-ups too.
static THREADS: LazyLock<Arc<Semaphore>> = LazyLock::new(|| Arc::new(Semaphore::new(64)));

// glibc had the first in a library of its own before 2.34.
#[cfg_attr(target_env = "gnu", link(name = "resolv"))]
unsafe extern "C" {
    fn res_query(
        name: *const c_char,
        class: c_int,
        kind: c_int,
        reply: *mut u8,
        capacity: c_int,
    ) -> c_int;
    safe fn __h_errno_location() -> *mut c_int;
}

/// No search domain is tried, so only this very name leaves the machine.
pub(super) async fn query(name: String, kind: u16) -> Answer {
    let ask = async {
        let name = CString::new(name).ok()?;
        let permit = THREADS.clone().acquire_owned().await.ok()?;
        let answered = tokio::task::spawn_blocking(move || (query_now(&name, kind), permit).0);
        answered.await.ok()?
    };
    ask.await.unwrap_or_else(|| Answer::Failed("the system's resolver gave no answer".to_owned()))
}

fn query_now(name: &CStr, kind: u16) -> Option<Answer> {
    // A reply that fills the buffer may have been cut short.
    let mut reply = vec![0; MAX_REPLY + 1];
    let capacity = reply.len().try_into().ok()?;
    // SAFETY: the call reads the name up to its zero byte, and writes at most `capacity` bytes.
    let length =
        unsafe { res_query(name.as_ptr(), CLASS_IN, kind.into(), reply.as_mut_ptr(), capacity) };
    // SAFETY: the pointer is to this thread's own `h_errno`.
    match (usize::try_from(length), unsafe { *__h_errno_location() }) {
        (Ok(length @ ..=MAX_REPLY), _) => Some(Answer::Records(reply[..length].to_vec())),
        (Err(_), NO_DATA) => Some(Answer::Records(Vec::new())),
        (Err(_), HOST_NOT_FOUND) => Some(Answer::NoSuchName),
        _ => None,
    }
}
