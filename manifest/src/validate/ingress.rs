//! The checks of one `ingress` entry.

use serde_saphyr::Spanned;

use super::origin;
use super::ports::Ports;
use super::value::{located, parse_each, parse_one, problem};
use crate::error::Problem;
use crate::host::{self, Host, Invalid};
use crate::schema::{self, SessionKeys, TlsSetting};
use crate::{Destination, Ingress, Issuer, KeySpec, KeyType, Keyless, Protocol, Tls};

/// With RSA, this is most of a core.
const SIGNATURES_PER_SECOND: u32 = 1000;

/// All private ports have been claimed by now.
pub(super) fn ingress(
    entry: &schema::Ingress,
    key: &str,
    ports: &Ports,
    has_acme: bool,
) -> Result<Ingress, Problem> {
    let listen_port = entry.listen_port.value;
    let tls = entry.tls.as_ref().map(|setting| match &setting.value {
        TlsSetting::Passthrough => Ok(Tls::Passthrough),
        TlsSetting::Block(block) => {
            tls(&located(&**block, setting), &format!("{key}.tls"), has_acme)
        }
    });
    let mut ingress = Ingress {
        listen_port,
        hide_client_address: entry.hide_client_address.unwrap_or(false),
        tls: tls.transpose()?,
        protocol: entry.protocol.as_ref().map(|protocol| protocol.value).unwrap_or_default(),
        forward_to: loopback(listen_port),
        browser_origins: Vec::new(),
    };
    let is_tcp = ingress.protocol == Protocol::Tcp;
    let is_attested =
        ingress.tls.is_none() || ingress.key().is_some_and(|key| key.keyless.is_none());
    if let Some(protocol) = entry.protocol.as_ref().filter(|_| is_tcp && !is_attested) {
        let message = "`tcp` means bytes inside attested TLS, which this port does not have: give it \
                       `tls: {self_signed: [NAME]}`, or remove `protocol`";
        return Err(problem(protocol, &format!("{key}.protocol"), message));
    }
    if let Some(origins) = entry.browser_origins.as_ref().filter(|list| !list.value.is_empty()) {
        let key = format!("{key}.browser_origins");
        if ingress.key().is_none_or(|key| key.keyless.is_some()) {
            let message = "a page needs attested TLS, which this port does not ask for: give it \
                           `tls: {self_signed: [NAME]}`, or remove `browser_origins`";
            return Err(problem(origins, &key, message));
        }
        ingress.browser_origins = parse_each(&origins.value, &key, origin::parse)?;
    }
    if let Some(target) = &entry.forward_to {
        let key = format!("{key}.forward_to");
        if ingress.keyless().is_some() {
            let message = "this port uses keyless TLS, which ends on the parent; use `tls.backend`";
            return Err(problem(target, &key, message));
        }
        ingress.forward_to = parse_one(target, &key, |text| match host::decimal(text) {
            Some(port @ 1..) => ports.check_reachable(port).map(|()| loopback(port)),
            _ if is_unix(text) && (is_tcp || matches!(ingress.tls, Some(Tls::Files { .. }))) => {
                Err("a Unix socket cannot signal a reset, so the parent could end this port's TLS \
                     early and the program would see a clean end; give a port, such as \
                     `forward_to: 8080`"
                    .to_owned())
            }
            _ if is_unix(text) => Ok(text.to_owned()),
            _ => Err("expected a port on the enclave's loopback, or unix:PATH".to_owned()),
        })?;
    }
    Ok(ingress)
}

fn loopback(port: u16) -> String {
    format!("tcp:127.0.0.1:{port}")
}

fn is_unix(text: &str) -> bool {
    text.strip_prefix("unix:").is_some_and(|path| !path.is_empty())
}

fn tls(block: &Spanned<&schema::Tls>, key: &str, has_acme: bool) -> Result<Tls, Problem> {
    let tls = block.value;
    let made_inside = |names, issuer| key_spec(block, key, names, issuer).map(Tls::Enclave);
    let message = match (&tls.self_signed, &tls.acme, &tls.key_file, &tls.cert_file) {
        (Some(names), None, None, None) => return made_inside(names, Issuer::Itself),
        (None, Some(names), None, None) if has_acme => return made_inside(names, Issuer::Acme),
        (None, Some(_), None, None) => "this needs a top-level `acme` block, with the `directory`",
        (None, None, Some(_), Some(_))
            if tls.key_type.is_some()
                || tls.client_ca.is_some()
                || tls.session_keys.is_some()
                || has_keyless_settings(tls) =>
        {
            "`key_file` and `cert_file` take no other key beside them"
        }
        (None, None, Some(key_file), Some(cert_file)) => {
            return Ok(Tls::Files { key_file: key_file.clone(), cert_file: cert_file.clone() });
        }
        (None, None, Some(_), None) => "`key_file` needs a `cert_file` beside it",
        (None, None, None, Some(_)) => "`cert_file` needs a `key_file` beside it",
        (None, None, None, None) => {
            "give `self_signed` or `acme` a list of names, or give `key_file` and `cert_file`"
        }
        _ => "give either `self_signed`, or `acme`, or `key_file` and `cert_file`",
    };
    Err(problem(block, key, message))
}

fn has_keyless_settings(tls: &schema::Tls) -> bool {
    tls.backend.is_some() || tls.alpn.is_some() || tls.signatures_per_second.is_some()
}

fn key_spec(
    block: &Spanned<&schema::Tls>,
    tls_key: &str,
    names: &Spanned<Vec<Spanned<String>>>,
    issuer: Issuer,
) -> Result<KeySpec, Problem> {
    let key = match issuer {
        Issuer::Itself => format!("{tls_key}.self_signed"),
        Issuer::Acme => format!("{tls_key}.acme"),
    };
    if names.value.is_empty() {
        return Err(problem(names, &key, "list at least one name for the certificate"));
    }
    let names = parse_each(&names.value, &key, |name| match (issuer, name.strip_prefix("*.")) {
        (Issuer::Acme, Some(_)) => Err(Invalid::AcmeWildcard),
        (Issuer::Acme, None) => host::name(name),
        (Issuer::Itself, Some(parent)) => Ok(format!("*.{}", host::name(parent)?)),
        (Issuer::Itself, None) => Host::parse(name).map(|host| host.to_string()),
    })?;
    let keyless = match block.value.session_keys {
        Some(SessionKeys::Outside) => Some(keyless(block, tls_key)?),
        _ if has_keyless_settings(block.value) => {
            let message =
                "`backend`, `alpn` and `signatures_per_second` need `session_keys: outside`";
            return Err(problem(block, tls_key, message));
        }
        _ => None,
    };
    let client_ca = block.value.client_ca.as_ref();
    let client_ca =
        client_ca.map(|pem| self::client_ca(pem, tls_key, keyless.is_some())).transpose()?;
    let key_type = block.value.key_type.unwrap_or(KeyType::Ecdsa);
    Ok(KeySpec { names, issuer, key_type, keyless, client_ca })
}

/// Returns one spelling of the PEM, whichever of YAML's styles has folded or indented its lines.
fn client_ca(pem: &Spanned<String>, tls_key: &str, is_keyless: bool) -> Result<String, Problem> {
    const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
    const END: &str = "-----END CERTIFICATE-----";
    let refuse = |message| problem(pem, &format!("{tls_key}.client_ca"), message);
    if is_keyless {
        return Err(refuse("keyless TLS ends on the parent, so the enclave cannot check clients"));
    } else if pem.value.contains("PRIVATE KEY") {
        return Err(refuse("this holds a private key, which anyone with the image could read"));
    } else if !pem.value.contains(BEGIN) {
        return Err(refuse(
            "expected the certificates themselves, in PEM, so that they are measured",
        ));
    }
    let is_base64 = |text: &String| {
        !text.is_empty()
            && text.len().is_multiple_of(4)
            && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+/=".contains(&byte))
    };
    let certificates = pem.value.split(BEGIN).skip(1).map(|rest| {
        let body = rest.split_once(END).map(|(body, _)| body.split_whitespace().collect());
        let body =
            body.filter(is_base64).ok_or_else(|| refuse("a certificate's PEM is damaged"))?;
        Ok(format!("{BEGIN}\n{body}\n{END}\n"))
    });
    certificates.collect()
}

fn keyless(block: &Spanned<&schema::Tls>, key: &str) -> Result<Keyless, Problem> {
    let schema::Tls { backend, alpn, signatures_per_second: rate, .. } = block.value;
    let backend = backend.as_ref().ok_or_else(|| {
        problem(block, key, "keyless TLS needs a `backend`, such as 127.0.0.1:8080")
    })?;
    if let Some(rate) = rate.as_ref().filter(|rate| rate.value == 0) {
        let key = format!("{key}.signatures_per_second");
        return Err(problem(rate, &key, "expected a rate of at least 1"));
    }
    Ok(Keyless {
        backend: parse_one(backend, &format!("{key}.backend"), |text| match is_unix(text) {
            true => Ok(text.to_owned()),
            false => Destination::parse(text.strip_prefix("tcp:").unwrap_or(text))
                .map(|backend| format!("tcp:{backend}")),
        })?,
        alpn: parse_each(alpn.iter().flatten(), &format!("{key}.alpn"), |name| match name.len() {
            1..=255 => Ok(name.to_owned()),
            _ => Err("a protocol's name has 1 to 255 bytes"),
        })?,
        signatures_per_second: rate.as_ref().map_or(SIGNATURES_PER_SECOND, |rate| rate.value),
    })
}
