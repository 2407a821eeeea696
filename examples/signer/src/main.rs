//! `signer [MANIFEST]`

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), signer::Error> {
    signer::run(std::env::args().nth(1)).await
}
