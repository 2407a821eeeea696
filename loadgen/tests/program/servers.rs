//! Servers on loopback for the program to measure.

use std::collections::HashSet;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use tempfile::TempDir;
use vestibule_attest::stream::ALPN;

use crate::program::PROGRAM;

pub(crate) const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";
pub(crate) const SERVER_ERROR: &str = "HTTP/1.1 500 Oops\r\nContent-Length: 0\r\n\r\n";

/// What a [`Scripted`] server does with a request.
pub(crate) enum Action {
    Reply(&'static str),
    ReplyAndClose(&'static str),
    Ignore,
}

/// A plain server that acts on each request by its number, counted from 0.
pub(crate) struct Scripted {
    pub(crate) url: String,
    pub(crate) address: SocketAddr,
    received: Arc<Mutex<Vec<Received>>>,
}

/// A request, as the server got it.
#[derive(Clone, Debug)]
pub(crate) struct Received {
    pub(crate) head: Vec<String>,
    pub(crate) body: Vec<u8>,
    pub(crate) connection: usize,
    pub(crate) time: Instant,
}

impl Scripted {
    pub(crate) fn start(script: impl Fn(usize) -> Action + Send + Sync + 'static) -> Self {
        let received = Arc::new(Mutex::new(Vec::new()));
        let connections = AtomicUsize::new(0);
        let log = Arc::clone(&received);
        let address = serve(move |mut stream| {
            let connection = connections.fetch_add(1, SeqCst);
            while let Some((head, body)) = read_request(&mut stream) {
                let number = {
                    let mut log = log.lock().unwrap();
                    log.push(Received { head, body, connection, time: Instant::now() });
                    log.len() - 1
                };
                match script(number) {
                    Action::Reply(bytes) => stream.write_all(bytes.as_bytes())?,
                    Action::ReplyAndClose(bytes) => return stream.write_all(bytes.as_bytes()),
                    Action::Ignore => {}
                }
            }
            Ok(())
        });
        Self { url: format!("http://{address}/"), address, received }
    }

    /// A server that takes this many milliseconds over every request.
    pub(crate) fn with_delay(millis: u64) -> Self {
        Self::start(move |_| {
            thread::sleep(Duration::from_millis(millis));
            Action::Reply(OK)
        })
    }

    pub(crate) fn received(&self) -> Vec<Received> {
        self.received.lock().unwrap().clone()
    }

    pub(crate) fn requests(&self) -> usize {
        self.received().len()
    }

    /// How many connections carried a request.
    pub(crate) fn connections(&self) -> usize {
        self.received().iter().map(|received| received.connection).collect::<HashSet<_>>().len()
    }
}

/// A port that nothing listens on just now.
pub(crate) fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// hello-world in simulation, with attested TLS on `vsock:16:8443` and plain HTTP on 8080.
pub(crate) struct Enclave {
    process: Child,
    folder: TempDir,
}

impl Enclave {
    pub(crate) fn start() -> Self {
        let folder = tempfile::tempdir_in("/tmp").unwrap();
        let manifest = "{version: v1, name: test, ingress: [listen_port: 8443, listen_port: 8080]}";
        std::fs::write(folder.path().join("enclaver.yaml"), manifest).unwrap();
        let mut process = Command::new(PROGRAM)
            .args(["child", "hello-world", "--", "--workers=1", "--log-level=warn"])
            .args(["--simulate=.", "--manifest=enclaver.yaml", "--plain=8080"])
            .current_dir(&folder)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(process.stdout.as_mut().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap() == "ready"));
        Self { process, folder }
    }

    /// The arguments that reach it.
    pub(crate) fn route(&self) -> String {
        format!("--connect vsock:16:8443 --simulate {}", self.folder.path().display())
    }

    /// The address of one of its ports, as a Unix socket.
    pub(crate) fn socket(&self, port: u16) -> String {
        format!("unix:{}/16-{port}.sock", self.folder.path().display())
    }

    /// The arguments that trust it.
    pub(crate) fn policy(&self) -> String {
        format!("--policy {}/policy.yaml --allow-simulated", self.folder.path().display())
    }

    /// A man in the middle, which ends TLS with its own key and relays true documents from the
    /// enclave's `/attestation`. It lets the first `honest` connections through untouched.
    pub(crate) fn behind_impostor(&self, honest: usize) -> Impostor {
        self.intercepted(honest, |outside, folder, paths| {
            relay_request(Some(b"http/1.1"), outside, folder, paths)
        })
    }

    /// The same impostor, which knows nothing of ALPN.
    pub(crate) fn behind_impostor_without_alpn(&self) -> Impostor {
        self.intercepted(0, |outside, folder, paths| relay_request(None, outside, folder, paths))
    }

    /// The same impostor, for attested streams.
    pub(crate) fn behind_stream_impostor(&self, honest: usize) -> Impostor {
        self.intercepted(honest, relay_stream)
    }

    fn intercepted(
        &self,
        honest: usize,
        intercept: fn(TcpStream, &Path, &Paths) -> io::Result<()>,
    ) -> Impostor {
        let folder = self.folder.path().to_owned();
        let paths = Paths::default();
        let connections = AtomicUsize::new(0);
        let received = Arc::clone(&paths);
        let address = serve(move |mut outside| {
            if connections.fetch_add(1, SeqCst) >= honest {
                return intercept(outside, &folder, &received);
            }
            let mut inside = UnixStream::connect(folder.join("16-8443.sock"))?;
            let mut from = outside.try_clone()?;
            let mut to = inside.try_clone()?;
            thread::spawn(move || io::copy(&mut from, &mut to));
            io::copy(&mut inside, &mut outside).map(drop)
        });
        Impostor { url: format!("https://{address}/"), paths }
    }
}

impl Drop for Enclave {
    fn drop(&mut self) {
        // This closes its standard input, which ends it.
        self.process.wait().unwrap();
    }
}

pub(crate) struct Impostor {
    pub(crate) url: String,
    /// The paths that the impostor was asked for.
    pub(crate) paths: Paths,
}

type Paths = Arc<Mutex<Vec<String>>>;

fn relay_request(
    protocol: Option<&[u8]>,
    outside: TcpStream,
    folder: &Path,
    paths: &Paths,
) -> io::Result<()> {
    let session = rustls::ServerConnection::new(impostor_tls(protocol)).unwrap();
    let mut outside = rustls::StreamOwned::new(session, outside);
    if let Some((head, _)) = read_request(&mut outside) {
        let path = head[0].split(' ').nth(1).unwrap().to_owned();
        paths.lock().unwrap().push(path.clone());
        let mut inside = UnixStream::connect(folder.join("16-8080.sock"))?;
        write!(inside, "GET {path} HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n")?;
        io::copy(&mut inside, &mut outside)?;
    }
    outside.flush()
}

/// Its one "path" is all that the client sent after the stream's request.
fn relay_stream(outside: TcpStream, folder: &Path, paths: &Paths) -> io::Result<()> {
    let session = rustls::ServerConnection::new(impostor_tls(Some(ALPN))).unwrap();
    let mut outside = rustls::StreamOwned::new(session, outside);
    let mut config = vestibule_attest::client::danger::trust_anyone();
    config.alpn_protocols = vec![ALPN.to_vec()];
    let session = rustls::ClientConnection::new(config.into(), "a".try_into().unwrap()).unwrap();
    let inside = UnixStream::connect(folder.join("16-8443.sock"))?;
    let mut inside = rustls::StreamOwned::new(session, inside);

    let mut request = [0; 25];
    outside.read_exact(&mut request)?;
    // It asks for the document alone, so that the enclave ends its answer with a close.
    request[2] = 1;
    inside.write_all(&request)?;
    let mut paths = paths.lock().unwrap();
    io::copy(&mut inside, &mut outside)?;
    let mut rest = Vec::new();
    let _ = outside.read_to_end(&mut rest);
    paths.push(String::from_utf8_lossy(&rest).into_owned());
    Ok(())
}

fn impostor_tls(protocol: Option<&[u8]>) -> Arc<rustls::ServerConfig> {
    let own = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let mut config = rustls::ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![own.cert.into()], own.signing_key.into())
        .unwrap();
    config.alpn_protocols.extend(protocol.map(Vec::from));
    Arc::new(config)
}

/// Handles each connection on a thread, for as long as the tests run.
fn serve(handle: impl Fn(TcpStream) -> io::Result<()> + Send + Sync + 'static) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let handle = Arc::new(handle);
    thread::spawn(move || {
        for stream in listener.incoming() {
            let handle = Arc::clone(&handle);
            thread::spawn(move || handle(stream?));
        }
    });
    address
}

/// Reads one request's head and body. The program never sends the next before it has a reply.
fn read_request(stream: impl Read) -> Option<(Vec<String>, Vec<u8>)> {
    let mut stream = BufReader::new(stream);
    let lines = (&mut stream).lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let length = head.iter().find_map(|line| line.strip_prefix("Content-Length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    stream.read_exact(&mut body).ok()?;
    (!head.is_empty()).then_some((head, body))
}
