//! The `hello-world` program.

fn main() -> std::process::ExitCode {
    vestibule_hello_world::main(std::env::args_os())
}
