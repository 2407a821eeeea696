//! The `vestibule-proxy` program.

fn main() -> std::process::ExitCode {
    vestibule_proxy::main(std::env::args_os())
}
