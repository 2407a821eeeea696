//! The variables that the program gets on top of its image's.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use enclave_runtime::{App, Runtime};
use vestibule_manifest::Manifest;

use crate::error::BoxError;

/// Those that enclaver sets, the one by which current AWS SDKs find KMS, the settings and the secrets.
pub(super) fn of(
    manifest: &Manifest,
    runtime: &Runtime<impl App>,
) -> Result<Vec<(String, OsString)>, BoxError> {
    let mut variables = Vec::new();
    let mut set = |names: &[&str], value: &[u8]| {
        variables.extend(names.iter().map(|&name| (name.into(), OsStr::from_bytes(value).into())));
    };
    if let Some(port) = manifest.proxy_port() {
        let names = ["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"];
        set(&names, format!("http://127.0.0.1:{port}/").as_bytes());
        set(&["no_proxy", "NO_PROXY"], b"localhost,127.0.0.1");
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
