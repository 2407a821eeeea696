//! The `vestibule-attest` program.

fn main() -> std::process::ExitCode {
    vestibule_attest::main(std::env::args_os())
}
