//! Servers on loopback for the program to measure.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;

use tempfile::TempDir;

use crate::program::PROGRAM;

pub(crate) const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";

/// What a [`Scripted`] server does with a request.
pub(crate) enum Act {
    Reply(&'static str),
    ReplyAndClose(&'static str),
    Ignore,
}

/// A plain server that acts on each request by its number, counted from 0.
pub(crate) struct Scripted {
    pub(crate) url: String,
    requests: Arc<AtomicUsize>,
}

impl Scripted {
    pub(crate) fn start(script: impl Fn(usize) -> Act + Send + Sync + 'static) -> Self {
        let requests = Arc::new(AtomicUsize::new(0));
        let counter = Arc::clone(&requests);
        let address = serve(move |mut stream| {
            while request_path(&mut stream).is_some() {
                match script(counter.fetch_add(1, SeqCst)) {
                    Act::Reply(bytes) => stream.write_all(bytes.as_bytes())?,
                    Act::ReplyAndClose(bytes) => return stream.write_all(bytes.as_bytes()),
                    Act::Ignore => {}
                }
            }
            Ok(())
        });
        Self { url: format!("http://{address}/"), requests }
    }

    pub(crate) fn requests(&self) -> usize {
        self.requests.load(SeqCst)
    }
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

    /// The arguments that trust it.
    pub(crate) fn policy(&self) -> String {
        format!("--policy {}/policy.yaml", self.folder.path().display())
    }

    /// A man in the middle, who ends TLS with a key of his own and relays true documents from the
    /// enclave. He lets the first `honest` connections through untouched.
    pub(crate) fn behind_impostor(&self, honest: usize) -> Impostor {
        let [tls, plain] =
            [8443, 8080].map(|port| self.folder.path().join(format!("16-{port}.sock")));
        let (config, connections) = (impostor_tls(), AtomicUsize::new(0));
        let paths = Arc::new(Mutex::new(Vec::new()));
        let seen = Arc::clone(&paths);
        let address = serve(move |mut outside| {
            if connections.fetch_add(1, SeqCst) < honest {
                let mut inside = UnixStream::connect(&tls)?;
                let (mut from, mut to) = (outside.try_clone()?, inside.try_clone()?);
                thread::spawn(move || io::copy(&mut from, &mut to));
                return io::copy(&mut inside, &mut outside).map(drop);
            }
            let session = rustls::ServerConnection::new(Arc::clone(&config)).unwrap();
            let mut outside = rustls::StreamOwned::new(session, outside);
            if let Some(path) = request_path(&mut outside) {
                seen.lock().unwrap().push(path.clone());
                let mut inside = UnixStream::connect(&plain)?;
                write!(inside, "GET {path} HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n")?;
                io::copy(&mut inside, &mut outside)?;
            }
            outside.flush()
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
    /// What he was asked for.
    pub(crate) paths: Arc<Mutex<Vec<String>>>,
}

fn impostor_tls() -> Arc<rustls::ServerConfig> {
    let own = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let config = rustls::ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![own.cert.into()], own.signing_key.into());
    Arc::new(config.unwrap())
}

/// Handles each connection on a thread, for as long as the tests run.
fn serve(handle: impl Fn(TcpStream) -> io::Result<()> + Send + Sync + 'static) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, handle) = (listener.local_addr().unwrap(), Arc::new(handle));
    thread::spawn(move || {
        for stream in listener.incoming() {
            let handle = Arc::clone(&handle);
            thread::spawn(move || handle(stream?));
        }
    });
    address
}

/// Reads one request's head. The program never sends the next before it has a reply.
fn request_path(stream: impl Read) -> Option<String> {
    let lines = BufReader::new(stream).lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    Some(head.first()?.split(' ').nth(1)?.to_owned())
}
