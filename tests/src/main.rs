//! The programs that the system tests start. Cargo builds no other package's programs for a test,
//! so this one links them: `subject proxy ...`, `subject hello-world ...` or `subject sample ...`.

mod sample;

use std::process::ExitCode;

fn main() -> ExitCode {
    let args = || std::env::args_os().skip(1);
    match args().next().unwrap_or_default().to_str() {
        Some("proxy") => vestibule_proxy::main(args()),
        Some("hello-world") => vestibule_hello_world::main(args()),
        Some("sample") => vestibule_hello_world::run(args(), sample::app()),
        _ => ExitCode::from(2),
    }
}
