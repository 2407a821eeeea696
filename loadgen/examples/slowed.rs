//! hello-world, made slower by a known amount, to try the gate on: `slowed PERCENT [ARG]...`.
//!
//! Each worker watches its own processor time, and burns enough more that `PERCENT` of it is waste.
//! So a saturated server answers that many percent fewer requests, however fast the machine is just
//! then. With 0 it does the same bookkeeping, and wastes nothing.

use std::cell::Cell;
use std::env;
use std::process::ExitCode;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use vestibule_hello_world::app;

/// Reading the clock is a system call, so it is done once in this many requests.
const STRIDE: u32 = 8;

thread_local! {
    /// The requests so far, and the processor time when the last waste ended.
    static ACCOUNT: Cell<(u32, Option<Duration>)> = const { Cell::new((0, None)) };
}

fn main() -> ExitCode {
    let mut args: Vec<_> = env::args_os().collect();
    let percent = args.get(1).and_then(|arg| arg.to_str()?.parse::<u32>().ok());
    let Some(percent @ ..100) = percent else {
        eprintln!("usage: slowed PERCENT [hello-world's arguments]");
        return ExitCode::from(2);
    };
    args.remove(1);
    let app = tower::service_fn(move |request| {
        waste(percent);
        app::respond(request)
    });
    vestibule_hello_world::run(args, enclave_runtime::builder(), app)
}

fn waste(percent: u32) {
    let (requests, mut settled) = ACCOUNT.get();
    if requests % STRIDE == 0 {
        let now = processor_time();
        let worked = now.saturating_sub(settled.unwrap_or(now));
        let until = now + worked * percent / (100 - percent);
        while percent > 0 && processor_time() < until {}
        settled = Some(until);
    }
    ACCOUNT.set((requests.wrapping_add(1), settled));
}

fn processor_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}
