//! The link's state machine, under any mix of the peer's bytes and its owner's calls.
#![no_main]

libfuzzer_sys::fuzz_target!(|script: &[u8]| vestibule_transport::link::fuzzing::run_script(script));
