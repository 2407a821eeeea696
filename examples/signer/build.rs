//! Generates the service of `signer.proto`. It is described here again so that no `protoc` is needed.

use tonic_build::manual::{Builder, Method, Service};

fn main() {
    let sign = Method::builder()
        .name("sign")
        .route_name("Sign")
        .input_type("super::SignRequest")
        .output_type("super::SignReply")
        .codec_path("tonic_prost::ProstCodec");
    let service = Service::builder().package("signer").name("Signer").method(sign.build());
    Builder::new().build_transport(false).compile(&[service.build()]);
}
