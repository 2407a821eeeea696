//! The relay, the link and verification, on simulated VSOCK and a simulated NSM.
#![allow(clippy::unwrap_used, missing_docs)]

mod transport;
mod verification;

criterion::criterion_group!(benches, transport::relay, transport::link, verification::verify);
criterion::criterion_main!(benches);
