//! A whole service, to copy. It serves attested TLS on port 8443 of an enclave, or of a simulated
//! one if `VESTIBULE_SIMULATE` names a folder.

use std::process::ExitCode;

use vestibule_hello_world::app;

#[tokio::main(flavor = "current_thread")]
async fn serve() -> Result<(), enclave_runtime::Error> {
    tracing_subscriber::fmt().with_writer(enclave_runtime::log_writer).init();
    let app = tower::service_fn(app::respond);
    enclave_runtime::builder().simulate_from_env().serve(app).await
}

fn main() -> ExitCode {
    // Leave this out of your copy: the flags are for the benchmarks and the tests.
    if std::env::args_os().len() > 1 {
        return vestibule_hello_world::main(std::env::args_os());
    }
    serve().map(|()| ExitCode::SUCCESS).unwrap_or_else(|error| {
        eprintln!("hello-world: {error}");
        ExitCode::from(2)
    })
}
