//! The namespaces of a simulated enclave, and their process 1.
//!
//! They keep a program from what an enclave lacks: the network, VSOCK and the shell's variables.
//! They are no defence against one that means harm.

use std::env;
use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

use rustix::io::retry_on_intr;
use rustix::mount::{MountFlags, mount};
use rustix::process::{Pid, WaitOptions, geteuid, setsid, wait};
use rustix::system::sethostname;
use vestibule_image::{Contents, Image, Owners};
use vestibule_manifest::simulation::{DIR_VARIABLE, IMAGE_VARIABLE, PCRS_VARIABLE, ROLE_VARIABLE};
use vestibule_transport::isolation::{bring_up, check, deny_vsock, unshare};

use super::args::{Run, Subject};
use super::rootfs;
use crate::error::Error;

/// Where AWS's init looks for a program, whatever the image's `PATH`.
const INIT_PATH: [&str; 4] = ["/sbin", "/usr/sbin", "/bin", "/usr/bin"];

/// The kernel's own, which no init changes.
const INIT_HOST_NAME: &[u8] = b"(none)";

/// Runs the program to its end, or to that of standard input. The process must have one thread.
pub(super) fn enter(run: &Run) -> Result<ExitCode, Error> {
    let dir = run.simulation().unwrap_or(Path::new(".")).canonicalize();
    let dir = dir.map_err(cannot("find the simulation's folder"))?;
    let mut program = match run.subject() {
        Subject::Command(words) => {
            if let Some(init) = become_init(None)? {
                return wait_for(init);
            }
            let flags = MountFlags::NOSUID | MountFlags::NOEXEC | MountFlags::NODEV;
            mount("proc", "/proc", "proc", flags, None).map_err(cannot("mount /proc"))?;
            command(run, words, &dir)?
        }
        Subject::Image(path) => {
            let image = Image::open(path, &mut |_| {})?;
            let contents = image.contents()?;
            let user = contents.supervisor().and_then(|it| it.user).unwrap_or_default();
            let ids = (user.id, user.group);
            let owners = if geteuid().is_root() { Owners::Kept } else { Owners::Viewer(user) };
            if let Some(init) = become_init(Some(ids))? {
                return wait_for(init);
            }
            rootfs::enter(&contents, &dir, &owners)?;
            image_command(&image, &contents)?
        }
    };
    program.envs(env::var_os(ROLE_VARIABLE).map(|role| (ROLE_VARIABLE, role)));
    // As under AWS's init, it has a session of its own, and one console for all its output.
    setsid().map_err(cannot("start a session"))?;
    deny_vsock(program.stdin(Stdio::null()).stdout(io::stderr()));
    let child = program.spawn().map_err(|error| {
        let name = program.get_program();
        let hint = if Path::new(name).is_file() { " (is its loader there?)" } else { "" };
        Error::Launch(format!("cannot start {name:?}: {error}{hint}"))
    })?;
    // When process 1 exits, the kernel ends all the others.
    let exit_with_input = || {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        std::process::exit(1)
    };
    std::thread::Builder::new().spawn(exit_with_input).map_err(cannot("start a thread"))?;
    wait_for(Pid::from_child(&child))
}

/// Makes the namespaces, and forks their process 1. Only the process outside gets its id.
#[allow(unsafe_code)]
fn become_init(ids: Option<(u32, u32)>) -> Result<Option<Pid>, Error> {
    unshare(true, ids)
        .and_then(|()| bring_up("lo"))
        .and_then(|()| Ok(sethostname(INIT_HOST_NAME)?))
        .map_err(cannot("make namespaces (that needs root, or user namespaces)"))?;
    // The shell's descriptors are not for the program. Before Linux 5.11 they stay open.
    // SAFETY: with this flag the call closes nothing until an exec, and it takes no pointer.
    unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) };
    // SAFETY: the process has one thread, so the child inherits no lock that is held.
    let id = unsafe { libc::fork() };
    check(id).map_err(cannot("fork"))?;
    Ok(Pid::from_raw(id))
}

/// Meanwhile it reaps any orphans.
fn wait_for(child: Pid) -> Result<ExitCode, Error> {
    loop {
        let ended = retry_on_intr(|| wait(WaitOptions::empty())).map_err(cannot("wait"))?;
        if let Some((_, status)) = ended.filter(|&(id, _)| id == child) {
            if let Some(signal) = status.terminating_signal() {
                let _ = writeln!(io::stderr(), "the program was killed by signal {signal}");
            }
            let code = status.exit_status().or(status.terminating_signal().map(|it| it + 128));
            return Ok(code.and_then(|code| u8::try_from(code).ok()).unwrap_or(1).into());
        }
    }
}

fn command(run: &Run, words: &[OsString], dir: &Path) -> Result<Command, Error> {
    let mut command = match (&run.supervise, &run.options.manifest) {
        (Some(supervisor), Some(manifest)) => {
            let beside = env::current_exe().map_err(cannot("find this program"))?;
            let beside = beside.with_file_name("vestibule-init");
            let mut command = Command::new(supervisor.as_ref().unwrap_or(&beside));
            command
                .arg("--simulate")
                .arg(dir)
                .arg("--manifest")
                .arg(manifest)
                .arg("--")
                .args(words);
            command
        }
        _ => {
            let mut command = Command::new(&words[0]);
            command.args(&words[1..]);
            command
        }
    };
    let kept = ["PATH", PCRS_VARIABLE].into_iter().filter_map(|it| Some((it, env::var_os(it)?)));
    command.env_clear().envs(kept).envs(run.env.iter().cloned()).env(DIR_VARIABLE, dir);
    Ok(command)
}

fn image_command(image: &Image, contents: &Contents) -> Result<Command, Error> {
    let no_command = || Error::Launch("the image has no command".to_owned());
    let (name, arguments) = contents.command.split_first().ok_or_else(no_command)?;
    let folders = INIT_PATH.iter().filter(|_| !name.contains('/'));
    let found = folders.map(|folder| Path::new(folder).join(name)).find(|path| path.is_file());
    let mut command = Command::new(found.unwrap_or(PathBuf::from("/").join(name)));
    if contents.supervisor().is_some() {
        command.args(["--simulate", rootfs::SIMULATION]);
    }
    let pcrs = image.measurements.iter().map(|(index, pcr)| format!("{index}={pcr},"));
    command.args(arguments).env_clear().envs(contents.variables.iter().cloned());
    command.env(DIR_VARIABLE, rootfs::SIMULATION).env(IMAGE_VARIABLE, "1");
    command.env(PCRS_VARIABLE, String::from_iter(pcrs));
    Ok(command)
}

fn cannot<E: std::fmt::Display>(action: &str) -> impl FnOnce(E) -> Error {
    move |cause| Error::Launch(format!("cannot {action}: {cause}"))
}
