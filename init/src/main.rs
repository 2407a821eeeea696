//! The `vestibule-init` program.

fn main() -> std::process::ExitCode {
    vestibule_init::main(std::env::args_os())
}
