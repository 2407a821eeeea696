//! A test's own network and folder, and the supervisor and the proxy in them.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, thread};

use tempfile::TempDir;
use test_support::client::{Connection, pattern, sha256};
use test_support::namespace;
use test_support::process::{Process, output, raise_descriptor_limit, wait_for};

use crate::common::{Proxy, TEST_BINARY, TlsClient};

/// Only the parent knows these names.
const HOSTS: &str = "192.0.2.10 a.test b.test\n192.0.2.20 denied.test";

/// Many times any window or buffer on the way.
pub(crate) const BULK: usize = 24 << 20;

pub(crate) struct Testbed(TempDir);

impl Testbed {
    /// `manifest` is what follows the version and the name.
    pub(crate) fn new(manifest: &str) -> Self {
        namespace::enter(HOSTS).unwrap();
        raise_descriptor_limit().unwrap();
        let testbed = Self(tempfile::tempdir().unwrap());
        // Some tests run as another user.
        fs::set_permissions(&testbed.0, fs::Permissions::from_mode(0o777)).unwrap();
        testbed.write("enclaver.yaml", format!("version: v1\nname: test\n{manifest}"));
        testbed
    }

    pub(crate) fn dir(&self) -> &Path {
        self.0.path()
    }

    pub(crate) fn file(&self, name: &str) -> PathBuf {
        self.dir().join(name)
    }

    pub(crate) fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.file(name), contents).unwrap();
    }

    /// The whole lines of a file, once a program has written some.
    pub(crate) fn wait_for_file(&self, name: &str) -> String {
        let read = || fs::read_to_string(self.file(name)).ok().filter(|text| text.ends_with('\n'));
        wait_for(name, read).unwrap().trim_end().to_owned()
    }

    pub(crate) fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.0).env_clear().env("PATH", std::env::var_os("PATH").unwrap());
        command
    }

    pub(crate) fn shell(&self, script: &str) -> String {
        output(self.command("sh").args(["-ec", script])).unwrap()
    }

    /// `program` is `init` or `proxy`.
    pub(crate) fn vestibule(&self, program: &str) -> Command {
        let mut command = self.command(TEST_BINARY);
        command.args([program, "--manifest", "enclaver.yaml", "--simulate", ".", "--workers", "2"]);
        command
    }

    /// Supervises a shell script.
    pub(crate) fn supervise(&self, script: &str) -> Process {
        Process::spawn(self.vestibule("init").args(["--", "sh", "-ec", script])).unwrap()
    }

    /// Supervises a program that does nothing, so that the test can act in its place.
    pub(crate) fn enclave(&self) -> Enclave {
        let process = self.supervise("echo $$ >id; echo >started; exec sleep 600");
        self.wait_for_file("started");
        fs::remove_file(self.file("started")).unwrap();
        Enclave { process }
    }

    pub(crate) fn proxy(&self, options: &[&str]) -> Proxy {
        let mut command = self.vestibule("proxy");
        // An enclave that is short of CPU must not be taken for a frozen one.
        Proxy::start(command.args(["--admin=127.0.0.1:0", "--link-timeout=10m"]).args(options))
    }

    /// A proxy that has found the enclave ready.
    pub(crate) fn ready_proxy(&self) -> Proxy {
        let proxy = self.proxy(&[]);
        proxy.wait_until_ready(true);
        proxy
    }

    /// An enclave that is ready with no listener, and its proxy.
    pub(crate) fn start(&self) -> (Enclave, Proxy) {
        (self.enclave(), self.ready_proxy())
    }

    /// Listens on `port` in the program's place, which makes the enclave ready.
    pub(crate) fn serve(&self, port: u16) -> (TcpListener, Enclave, Proxy) {
        let enclave = self.enclave();
        (enclave.listen(port), enclave, self.ready_proxy())
    }
}

pub(crate) struct Enclave {
    pub(crate) process: Process,
}

impl Enclave {
    pub(crate) fn inside<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        namespace::on_network_of(self.process.id(), work).unwrap()
    }

    pub(crate) fn listen(&self, port: u16) -> TcpListener {
        self.inside(|| TcpListener::bind(local(port)).unwrap())
    }

    pub(crate) fn connect(&self, address: SocketAddr) -> std::io::Result<Connection> {
        self.inside(|| Connection::open(address))
    }

    /// Runs a script with the program's network and files.
    pub(crate) fn shell(&self, script: &str) -> String {
        output(namespace::command_beside(self.process.id(), "sh").args(["-ec", script])).unwrap()
    }
}

pub(crate) fn local(port: u16) -> SocketAddr {
    ([127, 0, 0, 1], port).into()
}

pub(crate) fn accept(listener: &TcpListener) -> Connection {
    Connection::accept(listener).unwrap()
}

/// Reads up to the client's half-close, and only then answers: with its hash, and with [`BULK`].
pub(crate) fn answer_bulk(mut client: impl Read + Write) {
    let mut upload = Vec::new();
    client.read_to_end(&mut upload).unwrap();
    client.write_all(sha256(&upload).as_bytes()).unwrap();
    client.write_all(&pattern(BULK)).unwrap();
}

/// The other end of [`answer_bulk`], which `serve` calls.
pub(crate) fn check_bulk(mut connection: Connection, serve: impl FnOnce() + Send) {
    thread::scope(|scope| {
        scope.spawn(serve);
        let upload = &pattern(BULK)[7..];
        connection.send(upload).unwrap();
        connection.socket().shutdown(Shutdown::Write).unwrap();
        let (reply, ending) = connection.rest();
        assert_eq!((reply.len(), ending), (64 + BULK, Ok(())));
        assert!(reply[..64] == *sha256(upload).as_bytes() && reply[64..] == pattern(BULK));
    });
}

/// Reads exactly `text`.
#[track_caller]
pub(crate) fn expect(connection: &mut Connection, text: &str) {
    let mut bytes = vec![0; text.len()];
    connection.0.read_exact(&mut bytes).unwrap();
    assert_eq!(String::from_utf8_lossy(&bytes), text);
}

/// Reads a request's head, in lower case.
pub(crate) fn request_head(connection: &mut Connection) -> String {
    connection.read_head().unwrap().to_lowercase()
}

/// A remote server's socket, on every one of the testbed's addresses.
pub(crate) fn remote_server(port: u16) -> TcpListener {
    TcpListener::bind(("0.0.0.0", port)).unwrap()
}

pub(crate) fn has_no_client(listener: &TcpListener) -> bool {
    listener.set_nonblocking(true).unwrap();
    listener.accept().is_err()
}

/// A client of port 443 that has sent `bytes`.
pub(crate) fn sending(bytes: impl AsRef<[u8]>) -> TlsClient {
    TlsClient::sending(local(443), bytes)
}
