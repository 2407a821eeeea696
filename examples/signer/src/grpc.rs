//! The messages and the service of `signer.proto`.
#![allow(missing_docs, reason = "most of it is generated")]

use tonic::{Request, Response, Status};

use crate::key::Key;

include!(concat!(env!("OUT_DIR"), "/signer.Signer.rs"));

#[derive(Clone, PartialEq, prost::Message)]
pub struct SignRequest {
    #[prost(bytes, tag = "1")]
    pub message: Vec<u8>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct SignReply {
    #[prost(bytes, tag = "1")]
    pub signature: Vec<u8>,
}

#[tonic::async_trait]
impl signer_server::Signer for Key {
    async fn sign(&self, request: Request<SignRequest>) -> Result<Response<SignReply>, Status> {
        let client = request.extensions().get().ok_or(Status::unauthenticated("no certificate"))?;
        let signature = Key::sign(self, client, &request.get_ref().message);
        let signature = signature.map_err(|_| Status::internal("signing failed"))?;
        Ok(Response::new(SignReply { signature }))
    }
}
