//! The checks that types alone cannot make, from a parsed document to a [`Manifest`].

use std::collections::HashMap;

use serde_saphyr::Spanned;

use crate::error::Problem;
use crate::host::{self, Host, Invalid};
use crate::{Egress, Ingress, LINK_PORT, Manifest, Rule, Tls, schema};

pub(crate) fn manifest(document: schema::Document, source: &str) -> Result<Manifest, Problem> {
    let schema::Document { name, sources, ingress, egress, kms_proxy, api, logs, spire, .. } =
        document;
    if let Some(spire) = &spire {
        return Err(problem(spire, "spire", "SPIRE is not supported; remove this block"));
    }
    if name.value.contains(char::is_control) {
        return Err(problem(&name, "name", "a name is one line, without control characters"));
    }
    sources.as_ref().map(one_spelling_each).transpose()?;

    let mut ports = Ports::default();
    let ingress = (ingress.into_iter().flatten().enumerate())
        .map(|(index, entry)| self::ingress(entry, &format!("ingress[{index}]"), &mut ports))
        .collect::<Result<_, _>>()?;

    let mut inactive_blocks = Vec::new();
    let mut rules = Egress::default();
    if let Some(egress) = egress {
        inactive_blocks.push("egress");
        if let Some(port) = &egress.proxy_port {
            ports.claim(port, "egress.proxy_port")?;
        }
        rules = Egress::new(
            each(egress.allow.unwrap_or_default(), "egress.allow", Rule::parse)?,
            each(egress.deny.unwrap_or_default(), "egress.deny", Rule::parse)?,
        );
    }
    if let Some(kms_proxy) = kms_proxy {
        inactive_blocks.push("kms_proxy");
        ports.claim(&kms_proxy.listen_port, "kms_proxy.listen_port")?;
        for (region, endpoint) in kms_proxy.endpoints.iter().flatten() {
            one(endpoint, &format!("kms_proxy.endpoints.{region}"), kms_endpoint)?;
        }
    }
    if let Some(api) = api {
        inactive_blocks.push("api");
        ports.claim(&api.listen_port, "api.listen_port")?;
    }

    Ok(Manifest {
        source: source.to_owned(),
        name: name.value,
        ingress,
        egress: rules,
        forwards_logs: logs.and_then(|logs| logs.forward).unwrap_or(false),
        inactive_blocks,
    })
}

fn one_spelling_each(sources: &schema::Sources) -> Result<(), Problem> {
    for (old, old_key, new, new_key) in [
        (&sources.supervisor, "sources.supervisor", &sources.odyn, "odyn"),
        (&sources.wrapper, "sources.wrapper", &sources.sleeve, "sleeve"),
    ] {
        if let (Some(old), Some(_)) = (old, new) {
            return Err(problem(
                old,
                old_key,
                format!("this is the older name of `{new_key}`; keep one"),
            ));
        }
    }
    Ok(())
}

fn ingress(entry: schema::Ingress, key: &str, ports: &mut Ports) -> Result<Ingress, Problem> {
    let port_key = format!("{key}.listen_port");
    if entry.listen_port.value == LINK_PORT {
        let message = format!("port {LINK_PORT} carries the proxy's links; choose another");
        return Err(problem(&entry.listen_port, &port_key, message));
    }
    Ok(Ingress {
        listen_port: ports.claim(&entry.listen_port, &port_key)?,
        hide_client_address: entry.hide_client_address.unwrap_or(false),
        tls: entry.tls.map(|block| tls(block, &format!("{key}.tls"))).transpose()?,
    })
}

fn tls(block: Spanned<schema::Tls>, key: &str) -> Result<Tls, Problem> {
    let schema::Tls { self_signed, key_file, cert_file } = block.value;
    let message = match (self_signed, key_file, cert_file) {
        (Some(names), None, None) => return self_signed_names(names, key).map(Tls::SelfSigned),
        (None, Some(key_file), Some(cert_file)) => {
            return Ok(Tls::Files { key_file, cert_file });
        }
        (None, Some(_), None) => "`key_file` needs a `cert_file` beside it",
        (None, None, Some(_)) => "`cert_file` needs a `key_file` beside it",
        (None, None, None) => "give `self_signed` a list of names, or `key_file` and `cert_file`",
        (Some(_), _, _) => "give either `self_signed` or `key_file` and `cert_file`, not both",
    };
    Err(Problem::on_line(block.referenced.line(), key, message))
}

fn self_signed_names(
    names: Spanned<Vec<Spanned<String>>>,
    tls_key: &str,
) -> Result<Vec<String>, Problem> {
    let key = format!("{tls_key}.self_signed");
    if names.value.is_empty() {
        return Err(problem(&names, &key, "list at least one name for the certificate"));
    }
    each(names.value, &key, |name| match name.strip_prefix("*.") {
        Some(parent) => Ok(format!("*.{}", host::name(parent)?)),
        None => Host::parse(name).map(|host| host.to_string()),
    })
}

fn kms_endpoint(text: &str) -> Result<Host, Invalid> {
    Host::parse(host::split_port(text)?.0)
}

/// The ports in use, each with the key and line that took it.
///
/// They share the enclave's loopback. An ingress on the `api` port, say, would publish that API.
#[derive(Default)]
struct Ports(HashMap<u16, (String, u64)>);

impl Ports {
    fn claim(&mut self, port: &Spanned<u16>, key: &str) -> Result<u16, Problem> {
        if port.value == 0 {
            return Err(problem(port, key, Invalid::Port));
        }
        match self.0.insert(port.value, (key.to_owned(), port.referenced.line())) {
            None => Ok(port.value),
            Some((owner, line)) => {
                let message = format!("port {} is taken by {owner} on line {line}", port.value);
                Err(problem(port, key, message))
            }
        }
    }
}

fn each<T>(
    entries: Vec<Spanned<String>>,
    key: &str,
    parse: impl Fn(&str) -> Result<T, Invalid>,
) -> Result<Vec<T>, Problem> {
    (entries.iter().enumerate())
        .map(|(index, entry)| one(entry, &format!("{key}[{index}]"), &parse))
        .collect()
}

fn one<T>(
    entry: &Spanned<String>,
    key: &str,
    parse: impl Fn(&str) -> Result<T, Invalid>,
) -> Result<T, Problem> {
    parse(&entry.value).map_err(|why| problem(entry, key, format!("`{}`: {why}", entry.value)))
}

fn problem<T>(at: &Spanned<T>, key: &str, message: impl ToString) -> Problem {
    Problem::on_line(at.referenced.line(), key, message)
}
