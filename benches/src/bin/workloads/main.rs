//! Small, fixed workloads whose instructions `cargo xtask instructions` counts.
//!
//! With a workload's name it runs that. Without, it lists them, and the processor's features.
//! Only what runs inside [`measured`] is counted.

mod transport;
mod verification;

use std::hint::black_box;
use std::io::{self, Write};

use vestibule_benches::Result;

type Workload = fn() -> Result;

const WORKLOADS: [(&str, Workload); 9] = [
    ("link/small", || transport::link(transport::SMALL)),
    ("link/bulk", || transport::link(transport::BULK)),
    ("link/streams", transport::short_streams),
    ("relay/raw/small", || transport::raw_relay(transport::SMALL)),
    ("relay/raw/bulk", || transport::raw_relay(transport::BULK)),
    ("relay/link/small", || transport::link_relay(transport::SMALL)),
    ("relay/link/bulk", || transport::link_relay(transport::BULK)),
    ("verify/first", verification::first),
    ("verify/known-chain", verification::known_chain),
];

fn main() -> Result {
    let Some(name) = std::env::args().nth(1) else {
        let names = WORKLOADS.map(|(name, _)| name).join("\n");
        return Ok(writeln!(io::stdout(), "{}\n{names}", features().join(" "))?);
    };
    let found = WORKLOADS.iter().find(|(known, _)| *known == name);
    let (_, run) = found.ok_or("there is no such workload; run without arguments for the list")?;
    run()
}

/// Callgrind knows this function by its name.
#[inline(never)]
fn measured(work: &mut dyn FnMut() -> Result) -> Result {
    black_box(black_box(work)())
}

/// The CPU features by which AWS-LC and libc choose their code. Valgrind hides some.
fn features() -> Vec<&'static str> {
    macro_rules! detected {
        ($check:ident: $($name:tt)*) => {
            [$(($name, std::arch::$check!($name))),*]
        };
    }
    #[cfg(target_arch = "x86_64")]
    let all = detected!(is_x86_feature_detected: "adx" "avx" "avx2" "avx512f" "bmi2" "ermsb" "sha");
    #[cfg(target_arch = "aarch64")]
    let all = detected!(is_aarch64_feature_detected: "neon" "sha2" "sha3" "sve");
    all.into_iter().filter_map(|(name, is_there)| is_there.then_some(name)).collect()
}
