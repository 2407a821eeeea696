//! The enclave's side of an attested stream.

use std::io;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::{Endpoint, Error, Session};
use crate::format::batch;
use crate::format::stream::{Answer, Decoded, Ingress, Request, Status};

impl Endpoint {
    /// Reads the request of a client that chose [attested streams](crate::stream), and answers it.
    /// It sets no time limit.
    ///
    /// `is_wanted` gets the port that the client asks for, and says whether `ingress` may serve it.
    /// Returns whether the stream goes on. If not, it has been shut down.
    pub async fn accept_stream(
        &self,
        stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
        session: &Session,
        ingress: Ingress,
        is_wanted: impl FnOnce(u16) -> bool,
    ) -> io::Result<bool> {
        let request = read_request(stream).await?;
        let signed = match is_wanted(request.ingress) {
            true => {
                Some(self.signer.sign_leaf(batch::leaf(&request.nonce, session.binding())).await)
            }
            false => None,
        };
        let status = match &signed {
            Some(Ok((document, proof))) => {
                Status::Attested { proof: proof.clone(), document: &document[..] }
            }
            Some(Err(Error::Busy)) => Status::Busy,
            Some(Err(_)) => Status::Failed,
            None => Status::OtherIngress,
        };
        let goes_on = matches!(status, Status::Attested { .. })
            && !request.attest_only
            && !ingress.needs_certificate;
        stream.write_all(&Answer { ingress, status }.encode()).await?;
        if goes_on { stream.flush().await } else { stream.shutdown().await }?;
        Ok(goes_on)
    }
}

/// Reads no byte past the request's end.
async fn read_request(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Request> {
    let mut bytes = Vec::new();
    loop {
        match Request::decode(&bytes).map_err(io::Error::other)? {
            Decoded::Whole(request) => return Ok(request),
            Decoded::Needs(length) => {
                let start = bytes.len();
                bytes.resize(length, 0);
                stream.read_exact(&mut bytes[start..]).await?;
            }
        }
    }
}
