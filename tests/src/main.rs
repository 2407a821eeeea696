//! The programs that the system tests start. Cargo builds no other package's programs for a test,
//! so this one links them: `subject proxy ...`, `subject hello-world ...` or one of [`sample`]'s.

mod connected;
mod kms;
mod sample;

use std::process::ExitCode;

use enclave_runtime::Limits;

fn main() -> ExitCode {
    let args = || std::env::args_os().skip(1);
    match args().next().unwrap_or_default().to_str() {
        Some("proxy") => vestibule_proxy::main(args()),
        Some("attest") => vestibule_attest::main(args()),
        Some("init") => vestibule_init::main(args()),
        Some("hello-world") => vestibule_hello_world::main(args()),
        Some("sample") => {
            vestibule_hello_world::run(args(), sample::runtime(Limits::default()), sample::app())
        }
        Some("strict") => vestibule_hello_world::run(
            args(),
            sample::runtime(sample::strict_limits()),
            sample::app(),
        ),
        Some("connected") => connected::run(args()),
        Some("doomed") => sample::fail_to_start(args()),
        Some("kms") => kms::answer_calls(args()),
        _ => ExitCode::from(2),
    }
}
