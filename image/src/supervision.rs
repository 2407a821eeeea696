//! Putting the supervisor into an image, with all that it will need to start the program.

use std::path::Path;

use vestibule_manifest::supervisor::{Options, User};
use vestibule_manifest::{Manifest, Tls};

use crate::Arch;
use crate::content::{Content, unix_text};
use crate::error::{Error, ErrorKind, Result};
use crate::launch::Launch;
use crate::layout::{MANIFEST_PATH, Mounts, SUPERVISOR_PATH};
use crate::program::Dependencies;
use crate::progress::{Event, Observer};
use crate::source::Config;
use crate::tree::{Kind, Node, Tree};

const USERS: &str = "/etc/passwd";
const GROUPS: &str = "/etc/group";
const MAX_TABLE_LEN: u64 = 16 << 20;

/// Adds the supervisor, and checks it as any program is checked.
pub(crate) fn install(
    file: &Path,
    rootfs: &mut Tree,
    arch: Arch,
    launch: &Launch,
    observer: Observer<'_>,
) -> Result<()> {
    let path = Path::new(SUPERVISOR_PATH);
    rootfs.insert(path, Node::program(Content::of_file(file)?)).map_err(Error::entry(path))?;
    let refuse = |fault| ErrorKind::Supervisor { supervisor: file.into(), fault };
    let mut dependencies = Dependencies::of_program(rootfs, arch, launch.path_variable(), &refuse);
    dependencies.command(path, "/".as_ref())?;
    dependencies.warn(observer);
    Ok(())
}

/// Refuses what the supervisor would, and names the ports that an enclaver manifest leaves plain.
pub(crate) fn check_ingress(manifest: &Manifest, observer: Observer<'_>) -> Result<()> {
    manifest.check_supervised().map_err(ErrorKind::Manifest)?;
    for ingress in manifest.ingress().iter().filter(|ingress| ingress.tls.is_none()) {
        observer(Event::Warning(&format!(
            "port {} has no TLS, as under enclaver, so the parent can read and change its bytes",
            ingress.listen_port
        )));
    }
    Ok(())
}

/// Looks where the supervisor will: in enclaver's folder for the port, or else by the manifest.
pub(crate) fn check_tls_files(manifest: &Manifest, rootfs: &Tree) -> Result<()> {
    let home = Path::new(MANIFEST_PATH).with_file_name("");
    for ingress in manifest.ingress() {
        let Some(Tls::Files { key_file, cert_file }) = &ingress.tls else { continue };
        let port = ingress.listen_port;
        let fixed = home.join(format!("tls/server/{port}"));
        let paths = match rootfs.follow(&fixed) {
            Some(_) => ["key.pem", "cert.pem"].map(|name| fixed.join(name)),
            None => [key_file, cert_file].map(|file| home.join(file)),
        };
        if let Some(path) =
            paths.into_iter().find(|path| visible_file(rootfs, path, Mounts::Supervised).is_none())
        {
            return Err(ErrorKind::TlsFile { port, path }.into());
        }
    }
    Ok(())
}

/// The supervisor's options for the archive's WORKDIR, which is made if it is missing, and USER.
pub(crate) fn options(config: &Config, rootfs: &mut Tree) -> Result<Vec<String>> {
    let mut options = Vec::new();
    if let Some(directory) = config.other_directory() {
        let path = Path::new(directory);
        let checked = Mounts::Supervised.refuse_hidden(rootfs, path);
        checked.and_then(|()| rootfs.make_directory(path)).map_err(Error::entry(path))?;
        options.push(format!("--chdir={directory}"));
    }
    if let Some(user) = config.other_user() {
        let user = resolve(user, &table(rootfs, USERS)?, &table(rootfs, GROUPS)?)?;
        options.push(format!("--user={user}"));
    }
    Ok(options)
}

/// Reads the options as the supervisor will, and refuses those with which no enclave can start.
pub(crate) fn check_options(options: &[String], rootfs: &Tree) -> Result<Options> {
    const END: [&str; 2] = ["--", "program"];
    let words = [SUPERVISOR_PATH].into_iter().chain(options.iter().map(String::as_str)).chain(END);
    let read = Options::read(words).map_err(ErrorKind::SupervisorOptions)?;
    let is_folder = |path: &Path| match rootfs.follow(path) {
        Some((_, node)) => matches!(node.kind, Kind::Directory),
        None => rootfs.resolve(path).is_ok_and(|real| real.parent().is_none()),
    };
    let problem = match &read.chdir {
        _ if read.command.len() > 1 => "`--` is not an option".to_owned(),
        _ if read.simulate.is_some() => "an enclave cannot --simulate".to_owned(),
        _ if visible_file(rootfs, &read.manifest, Mounts::Init).is_none() => {
            format!("the image has no file {:?} for --manifest", read.manifest)
        }
        Some(path) if !is_folder(path) => format!("the image has no folder {path:?} for --chdir"),
        Some(path) => {
            Mounts::Supervised.refuse_hidden(rootfs, path).map_err(Error::entry(path))?;
            return Ok(read);
        }
        None => return Ok(read),
    };
    Err(ErrorKind::SupervisorOptions(problem).into())
}

fn visible_file<'a>(rootfs: &'a Tree, path: &Path, mounts: Mounts) -> Option<&'a Content> {
    rootfs.follow(path).filter(|(real, _)| !mounts.hide(real))?.1.file()
}

fn table(rootfs: &Tree, path: &str) -> Result<String> {
    let file = visible_file(rootfs, path.as_ref(), Mounts::Supervised);
    let bytes = file.map(|file| file.read_at(0, MAX_TABLE_LEN));
    Ok(unix_text(&String::from_utf8_lossy(&bytes.transpose()?.unwrap_or_default())))
}

/// Reads `USER[:GROUP]` as Docker does: a number needs no entry, and with no group the user has
/// those that the tables give it.
fn resolve(setting: &str, users: &str, groups: &str) -> Result<User> {
    let number = |entry: Option<&Vec<&str>>, index: usize| entry?.get(index)?.parse().ok();
    let id = |name: &str, entry, table| {
        let id = name.parse().ok().or_else(|| number(entry, 2));
        id.ok_or_else(|| ErrorKind::UnknownUser { name: name.to_owned(), table })
    };
    let (user, group) = setting.split_once(':').unwrap_or((setting, ""));
    let find = |table, name| entries(table).find(|it| it[0] == name || it.get(2) == Some(&name));
    let entry = find(users, user);
    let user = id(user, entry.as_ref(), USERS)?;
    if !group.is_empty() {
        let group = id(group, find(groups, group).as_ref(), GROUPS)?;
        return Ok(User { id: user, group, other_groups: Vec::new() });
    }
    let name = entry.as_ref().map(|entry| entry[0]);
    let has_member = |group: &Vec<&str>| {
        group.get(3).is_some_and(|members| members.split(',').any(|it| Some(it.trim()) == name))
    };
    let other_groups = entries(groups).filter(has_member).filter_map(|it| number(Some(&it), 2));
    let group = number(entry.as_ref(), 3).unwrap_or(0);
    Ok(User { id: user, group, other_groups: other_groups.collect() })
}

/// In both tables a line is a name, a password and then numbers.
fn entries(table: &str) -> impl Iterator<Item = Vec<&str>> {
    table.lines().filter(|line| !line.starts_with('#')).map(|line| line.split(':').collect())
}
