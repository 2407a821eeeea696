//! The programs that the system tests start. Cargo builds no other package's programs for a test,
//! so this one links them: `subject proxy ...`, `subject hello-world ...` or one of [`sample`]'s.
//! Under another name, such as `vestibule-proxy`, it is that program.

mod connected;
mod kms;
mod sample;

use std::path::Path;
use std::process::ExitCode;

use enclave_runtime::Limits;

fn main() -> ExitCode {
    let is_renamed =
        std::env::args_os().next().is_some_and(|it| !Path::new(&it).ends_with("subject"));
    let args = || std::env::args_os().skip(usize::from(!is_renamed));
    let name = args().next().unwrap_or_default();
    let name = Path::new(&name).file_name().and_then(|name| name.to_str());
    match name.map(|name| name.trim_start_matches("vestibule-")) {
        Some("image") => vestibule_image::main(args()),
        Some("signer") => sample::sign(args()),
        Some("early") => sample::fail_before_boot(args()),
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
