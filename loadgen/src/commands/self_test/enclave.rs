//! The image under test, kept running by `vestibule-proxy run`.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStderr, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{env, thread};

use rustix::process::{Pid, Signal, kill_process};
use vestibule_transport::{Address, Network, WriteCap};

use crate::client::{Security, Target};
use crate::error::{Context, Error};
use crate::{console, stack};

const PROXY: &str = "vestibule-proxy";
const PLAIN_PORT: u32 = 8080;
const TLS_PORT: u32 = 8443;
const LAUNCH_TIME: Duration = Duration::from_secs(300);
const LINES_KEPT: usize = 20;

/// The ways to it. Dropping it ends the enclave.
pub(super) struct Enclave {
    pub(super) full: Target,
    pub(super) no_proxy: Target,
    /// Through the proxy, and not verified.
    pub(super) tls: Target,
    pub(super) admin: Target,
    _run: Run,
}

struct Run(Child);

impl Enclave {
    /// `options` begin with the image.
    pub(super) fn start(
        options: &[OsString],
        cid: u32,
        write_cap: WriteCap,
        simulation: Option<&Path>,
    ) -> Result<Self, Error> {
        let mut command = stack::terminated_with_us(&proxy()).cannot("find this program")?;
        command.arg("run").args(options).stdin(Stdio::null()).stdout(Stdio::piped());
        // A hang-up of the terminal would kill it before it could end the enclave.
        command.stderr(Stdio::piped()).process_group(0);
        command.args(["--bind=127.0.0.1", "--admin=127.0.0.1:0", "--exit-with-program"]);
        command.args([PLAIN_PORT, TLS_PORT].map(|port| format!("--publish=0:{port}")));
        command.args([format!("--cid={cid}"), format!("--write-cap={write_cap}")]);
        if let Some(folder) = simulation {
            command.arg("--simulate").arg(folder);
        }
        let mut run = Run(command.spawn().cannot(format_args!("start {PROXY}"))?);

        let output = run.0.stdout.take().expect("standard output is piped");
        let (announce, announced) = mpsc::sync_channel(1);
        thread::spawn(move || stack::read_output(output, announce, mpsc::sync_channel(0).0));
        let log = run.0.stderr.take().expect("standard error is piped");
        let copying = thread::spawn(move || copy_log(log));
        let announced = match announced.recv_timeout(LAUNCH_TIME) {
            Ok(announced) => announced,
            Err(cause) => {
                drop(run);
                let last_lines = copying.join().unwrap_or_default();
                let cause = match cause {
                    RecvTimeoutError::Timeout => format!("no answer in {LAUNCH_TIME:?}"),
                    RecvTimeoutError::Disconnected => format!("`{PROXY} run` stopped"),
                };
                return Err(Error::Failed(format!("{cause}. Its log ends:\n{last_lines}")));
            }
        };

        let network = simulation.map_or_else(Network::real, Network::simulated);
        let network = network.with_write_cap(write_cap);
        let target = |address, security| Target::hello_world(network.clone(), address, security);
        let listener = |name: String| {
            let address = announced.get(&name).ok_or("it announced none");
            address
                .cannot(format_args!("find the proxy's {name}"))?
                .parse()
                .map_err(Error::unusable)
        };
        Ok(Self {
            full: target(listener(format!("ingress:{PLAIN_PORT}"))?, Security::Plain),
            no_proxy: target(Address::Vsock { cid, port: PLAIN_PORT }, Security::Plain),
            tls: target(listener(format!("ingress:{TLS_PORT}"))?, Security::insecure()),
            admin: target(listener("admin".into())?, Security::Plain),
            _run: run,
        })
    }
}

/// Shows the log, and returns its last lines.
fn copy_log(log: ChildStderr) -> String {
    let mut last = VecDeque::new();
    for line in BufReader::new(log).split(b'\n').map_while(Result::ok) {
        let line = String::from_utf8_lossy(&line).into_owned();
        console::note(&line);
        last.push_back(line);
        last.drain(..last.len().saturating_sub(LINES_KEPT));
    }
    Vec::from(last).join("\n")
}

/// The one beside this program, or else the one on the `PATH`.
fn proxy() -> PathBuf {
    let beside = env::current_exe().ok().map(|path| path.with_file_name(PROXY));
    beside.filter(|path| path.exists()).unwrap_or(PROXY.into())
}

impl Drop for Run {
    fn drop(&mut self) {
        let _ = kill_process(Pid::from_child(&self.0), Signal::TERM);
        let _ = self.0.wait();
    }
}
