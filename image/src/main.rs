//! The `vestibule-image` program.

fn main() -> std::process::ExitCode {
    vestibule_image::main(std::env::args_os())
}
