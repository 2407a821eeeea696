//! hyper, tonic and reqwest, each as the guide shows it.

use http_body_util::{BodyExt, Empty};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use test_support::TIMEOUT;
use tonic::transport::Endpoint;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;
use vestibule_attest::VerifiedDocument;
use vestibule_attest::client::danger;
use vestibule_attest::client::tunnel::Tunnel;
use vestibule_attest::stream::ALPN;

use super::fixture::{Service, app, runtime};
use super::impostors::{Conduct, Parent};

#[tokio::test]
async fn hypers_client_speaks_either_version() {
    let service = Service::start("");
    let uri = format!("https://{}/", service.address(8443));
    let connectors = [service.connector(), service.connector().with_http2()];
    for (connector, body) in
        connectors.into_iter().zip(["HTTP/1.1 from nobody", "HTTP/2.0 from nobody"])
    {
        let client = Client::builder(TokioExecutor::new()).build::<_, Empty<&[u8]>>(connector);
        let response = client.get(uri.parse().unwrap()).await.unwrap();
        assert!(response.extensions().get::<VerifiedDocument>().is_some());
        assert_eq!(response.into_body().collect().await.unwrap().to_bytes(), body);
    }
}

#[test]
fn tonics_channel_streams_and_attests_again_when_it_reconnects() {
    let service = Service::start("");
    let parent = Parent::start(Conduct::Pass(service.address(8443)));
    let endpoint = Endpoint::from_shared(format!("https://{}", parent.address)).unwrap();
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let channel = endpoint.connect_with_connector(service.connector()).await.unwrap();
        let mut client = HealthClient::new(channel);
        let mut watch = client.watch(HealthCheckRequest::default()).await.unwrap().into_inner();
        assert!(watch.message().await.unwrap().is_some());
        drop(watch);

        // A new enclave has a new key, and the parent first tries one of its own.
        let Service { server, simulation, proxy, .. } = service;
        server.drain().await;
        proxy.wait_until_ready(false);
        let _server = runtime(&simulation).start(app(Default::default())).unwrap();
        proxy.wait_until_ready(true);
        parent.turn_to(&[Conduct::Relay(ALPN, proxy.tls())]);
        let refused = async {
            while !format!("{:?}", client.check(HealthCheckRequest::default()).await.unwrap_err())
                .contains("does not lead from this nonce")
            {}
        };
        tokio::time::timeout(TIMEOUT, refused).await.unwrap();
        parent.turn_to(&[Conduct::Pass(proxy.tls())]);
        client.check(HealthCheckRequest::default()).await.unwrap();
    });
}

#[tokio::test]
async fn reqwest_goes_through_a_tunnel_in_its_own_process() {
    let service = Service::start("");
    let address = service.address(8443).to_string();
    let tunnel = Tunnel::new(service.connector(), &address).unwrap().spawn().await.unwrap();
    let client = reqwest::Client::builder().unix_socket(tunnel.path()).build().unwrap();
    let reply = client.get("http://enclave.test/").send().await.unwrap();
    assert_eq!(reply.text().await.unwrap(), "HTTP/1.1 from nobody");

    let path = tunnel.path().to_owned();
    drop(tunnel);
    assert!(!path.exists());
    let refusing = Tunnel::new(service.connector().with_ingress(1), &address).unwrap();
    assert_eq!(refusing.spawn().await.unwrap_err().refusal().unwrap().rule(), "ingress");
}

#[tokio::test]
async fn a_streams_key_exchange_has_ml_kem() {
    let service = Service::start("");
    let socket = tokio::net::TcpStream::connect(service.address(8443)).await.unwrap();
    let (tls, _) = danger::handshake(socket, "a".try_into().unwrap(), ALPN).await.unwrap();
    let group = tls.get_ref().1.negotiated_key_exchange_group().unwrap();
    assert_eq!(group.name(), rustls::NamedGroup::X25519MLKEM768);
}
