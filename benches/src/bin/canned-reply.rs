//! Answers each read with the same reply, and does nothing else.
//!
//! One read and one write for each request is the least that any proxy must do for its clients. Run
//! in the proxy's place, this shows the ceiling for them all on this machine.

use tokio::io::{AsyncReadExt, AsyncWriteExt};

const REPLY: &[u8] = b"HTTP/1.1 200 OK\r\ncontent-length: 11\r\ndate: Thu, 01 Jan 1970 00:00:00 GMT\r\n\r\nhello world";

#[tokio::main(flavor = "current_thread")]
async fn main() -> std::io::Result<()> {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    println!("direct tcp:{}\nready", listener.local_addr()?);
    loop {
        let (mut client, _) = listener.accept().await?;
        client.set_nodelay(true)?;
        tokio::spawn(async move {
            let mut request = [0; 512];
            while client.read(&mut request).await? > 0 {
                client.write_all(REPLY).await?;
            }
            std::io::Result::Ok(())
        });
    }
}
