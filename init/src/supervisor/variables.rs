//! The variables that the program gets on top of its image's.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::{env, fs};

use enclave_runtime::{App, Runtime};
use vestibule_manifest::Manifest;

use crate::error::BoxError;
use crate::hosts::OWN_NAME;

const NO_PROXY: [&str; 2] = ["no_proxy", "NO_PROXY"];

/// Those that Docker and enclaver set, the one by which current AWS SDKs find KMS, the settings and
/// the secrets.
pub(super) fn of(
    manifest: &Manifest,
    user: u32,
    runtime: &Runtime<impl App>,
) -> Result<Vec<(String, OsString)>, BoxError> {
    let mut variables = Vec::new();
    let mut set = |names: &[&str], value: &[u8]| {
        variables.extend(names.iter().map(|&name| (name.into(), OsStr::from_bytes(value).into())));
    };
    for (name, value) in [("HOME", home(user).as_str()), ("HOSTNAME", OWN_NAME)] {
        if env::var_os(name).is_none_or(|images_own| images_own.is_empty()) {
            set(&[name], value.as_bytes());
        }
    }
    if let Some(port) = manifest.proxy_port().filter(|_| manifest.sets_proxy_variables()) {
        let names = ["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"];
        set(&names, format!("http://127.0.0.1:{port}/").as_bytes());
        set(&NO_PROXY, no_proxy().as_bytes());
    }
    if let Some(port) = manifest.kms().and_then(|kms| kms.proxy_port) {
        let names = ["AWS_KMS_ENDPOINT", "AWS_ENDPOINT_URL_KMS"];
        set(&names, format!("http://127.0.0.1:{port}").as_bytes());
    }
    for name in manifest.settings() {
        set(&[name], runtime.setting(name)?.as_bytes());
    }
    for name in manifest.secrets() {
        let secret = runtime.secret(name)?.expose();
        if secret.contains(&0) {
            let advice = "which no variable can hold: encrypt it as text, such as base64";
            return Err(format!("the secret {name} has a zero byte, {advice}").into());
        }
        set(&[name], secret);
    }
    Ok(variables)
}

/// As in Docker, a user that the image does not list has `/`.
fn home(user: u32) -> String {
    let table = fs::read("/etc/passwd").unwrap_or_default();
    let table = String::from_utf8_lossy(&table);
    let mut entries = table.lines().map(|line| Vec::from_iter(line.split(':')));
    let home = entries.find_map(|fields| match fields[..] {
        [_, _, id, _, _, home, ..] if id.parse() == Ok(user) => Some(home),
        _ => None,
    });
    home.filter(|home| !home.is_empty()).unwrap_or("/").to_owned()
}

/// The image's own lists, and loopback.
fn no_proxy() -> String {
    let lists = NO_PROXY.map(|name| env::var(name).unwrap_or_default());
    let mut hosts = Vec::new();
    for host in lists.iter().flat_map(|list| list.split(',')).chain(["localhost", "127.0.0.1"]) {
        match host.trim() {
            // Clients read this as "all" only where it stands alone.
            "*" => return "*".to_owned(),
            host if host.is_empty() || hosts.contains(&host) => {}
            host => hosts.push(host),
        }
    }
    hosts.join(",")
}
