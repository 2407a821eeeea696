//! An enclave that is short of memory or descriptors.

use std::io::ErrorKind;

use http_body_util::BodyExt;
use hyper::Request;
use hyper::client::conn::http2::handshake;
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustix::process::{Resource, Rlimit, getrlimit, prlimit};
use test_support::client::{Connection, get};
use test_support::http2;
use test_support::process::{Process, shell, wait_for};
use tokio::net::TcpStream;
use tokio::task::JoinSet;

use crate::clients::served;
use crate::common::Proxy;
use crate::simulation::Simulation;

const MEMORY_MIB: u64 = 128;
const SHED: &str = r#"enclave_connections_shed_total{cid="16"}"#;

fn start_small(app: &str) -> (Simulation, Process, Proxy) {
    let simulation = Simulation::new();
    let enclave = simulation.enclave_with(app, &["--memory", &MEMORY_MIB.to_string()]);
    let proxy = simulation.ready_proxy(&[]);
    (simulation, enclave, proxy)
}

#[track_caller]
fn check_peak(enclave: &Process) {
    let peak = enclave.peak_memory().unwrap() >> 20;
    assert!(peak < MEMORY_MIB, "the enclave used {peak} MiB");
}

/// Runs `attack` against a small enclave, and keeps the connections that it returns open.
pub(crate) fn check_survival<T>(attack: impl FnOnce(&Simulation, &Process, &Proxy) -> Vec<T>) {
    let (simulation, enclave, proxy) = start_small("hello-world");
    let mut bystander = served(&proxy, "/hello-world");
    let _held = attack(&simulation, &enclave, &proxy);
    proxy.wait_for_metric(SHED, |shed| shed > 0);
    assert_eq!(bystander.get("/hello-world").unwrap().status, 200);
    wait_for("a new client to be served", || get(proxy.plain(), "/hello-world").ok()).unwrap();
    enclave.wait_until_blocked().unwrap();
    check_peak(&enclave);
}

/// Opens all the connections, and then sends `bytes` on each.
fn send_on_many(proxy: &Proxy, count: usize, bytes: &[u8]) -> Vec<Connection> {
    let clients: Vec<_> = (0..count).filter_map(|_| Connection::open(proxy.plain()).ok()).collect();
    clients.iter().for_each(|client| drop(client.send(bytes)));
    clients
}

/// Half as much again as the enclave has.
fn hoard_heads(proxy: &Proxy) -> Vec<Connection> {
    send_on_many(proxy, 3200, format!("GET / HTTP/1.1\r\nx: {}", "x".repeat(63_000)).as_bytes())
}

#[test]
fn clients_that_hoard_buffers_are_cut_before_memory_runs_out() {
    check_survival(|_, _, proxy| hoard_heads(proxy));
}

#[test]
fn clients_that_hoard_http2_streams_are_cut_before_memory_runs_out() {
    let requests = [http2::OPENING, &http2::requests("/bytes/100000")].concat();
    check_survival(|_, _, proxy| send_on_many(proxy, 600, &requests));
}

#[test]
fn the_memory_guard_needs_no_spare_descriptor() {
    check_survival(|_, enclave, proxy| {
        proxy.wait_for_links(16);
        let limit = Rlimit { current: Some(3), ..getrlimit(Resource::Nofile) };
        prlimit(Some(enclave.pid()), Resource::Nofile, limit).unwrap();
        hoard_heads(proxy)
    });
}

#[tokio::test]
async fn replies_that_would_not_all_fit_wait_their_turn_and_nobody_is_cut() {
    const LENGTH: usize = 100_000;
    let (_simulation, enclave, proxy) = start_small("sample");
    let mut requests = JoinSet::new();
    // Twice what the enclave has.
    for _ in 0..20 {
        let socket = TokioIo::new(TcpStream::connect(proxy.plain()).await.unwrap());
        let (sender, connection) = handshake(TokioExecutor::new(), socket).await.unwrap();
        tokio::spawn(connection);
        for mut sender in vec![sender; http2::STREAMS as usize] {
            requests.spawn(async move {
                let request = Request::get(format!("http://test/allocate/{LENGTH}"));
                let reply = sender.send_request(request.body(String::new()).unwrap()).await?;
                reply.collect().await.map(|body| body.to_bytes().len())
            });
        }
    }
    for length in requests.join_all().await {
        assert_eq!(length.unwrap(), LENGTH);
    }
    check_peak(&enclave);
}

#[test]
fn when_idle_clients_fill_the_memory_newcomers_are_refused_and_nobody_is_cut() {
    let (_simulation, enclave, proxy) = start_small("hello-world");
    let join = || {
        let mut connection = Connection::open(proxy.plain()).ok()?;
        connection.get("/hello-world").ok().map(|_| connection)
    };
    let mut held: Vec<_> = std::iter::from_fn(join).take(15_000).collect();
    assert!((1000..15_000).contains(&held.len()), "{} got in", held.len());
    held.iter_mut().for_each(|client| assert_eq!(client.get("/hello-world").unwrap().status, 200));
    assert_eq!(proxy.metric(SHED), 0);
    check_peak(&enclave);

    // The runtime must find out that their memory is free without ever going quiet.
    held.truncate(300);
    let body = vec![0; 8 << 20];
    wait_for("a new client to be served", || {
        assert_eq!(held[0].post("/discard", &body).unwrap().status, 200);
        join()
    })
    .unwrap();
}

#[test]
fn idle_clients_that_keep_an_uploads_buffer_are_closed_cleanly_to_make_room() {
    let (_simulation, enclave, proxy) = start_small("hello-world");
    let mut bystander = served(&proxy, "/hello-world");
    let body = vec![0; 300_000];
    let upload = |_| {
        let mut connection = Connection::open(proxy.plain()).unwrap();
        assert_eq!(connection.post("/discard", &body).unwrap().status, 200);
        connection
    };
    let held: Vec<_> = (0..2000).map(upload).collect();
    proxy.wait_for_metric(SHED, |shed| shed > 0);
    for mut connection in held {
        connection.socket().set_nonblocking(true).unwrap();
        assert!(matches!(connection.rest().1, Ok(()) | Err(ErrorKind::WouldBlock)));
    }
    assert_eq!(bystander.get("/hello-world").unwrap().status, 200);
    check_peak(&enclave);
}

#[test]
fn clients_with_sockets_of_their_own_leave_descriptors_for_links() {
    let simulation = Simulation::new();
    let command = simulation.enclave_command("hello-world");
    let mut shell = shell(r#"ulimit -n 128 && exec "$0" "$@""#);
    let enclave =
        Process::start(shell.arg(command.get_program()).args(command.get_args())).unwrap();
    let join = || {
        let mut connection = Connection::open(enclave.tcp("direct").unwrap()).ok()?;
        connection.get("/hello-world").ok().map(|_| connection)
    };
    let held: Vec<_> = std::iter::from_fn(join).collect();
    assert!(held.len() > 50);
    served(&simulation.ready_proxy(&[]), "/hello-world");
}
