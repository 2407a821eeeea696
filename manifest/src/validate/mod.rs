//! The checks that types alone cannot make, from a parsed document to a [`Manifest`].

mod attested;
mod enclaver;
mod fleet;
mod ingress;
mod kms;
mod origin;
mod ports;
mod settings;
mod value;

use std::collections::BTreeSet;

use serde_saphyr::Spanned;

use self::ports::Ports;
use self::value::{located, parse_each, problem};
use crate::error::{Error, Problem};
use crate::host::Invalid;
use crate::{Egress, Manifest, Metrics, Nitriding, Rule, schema};

/// enclaver's default.
const DEFAULT_PROXY_PORT: u16 = 10_000;
/// nitriding's default.
const DEFAULT_INTERNAL_PORT: u16 = 8080;

pub(crate) fn manifest(
    document: schema::Document,
    source: &str,
    origin: &str,
) -> Result<Manifest, Problem> {
    let is_enclavers = enclaver::is_enclavers(&document);
    let name = document.name;
    if let Some(spire) = &document.spire {
        return Err(problem(spire, "spire", "SPIRE is not supported; remove this block"));
    }
    if name.value.contains(char::is_control) {
        return Err(problem(&name, "name", "a name is one line, without control characters"));
    }
    document.sources.as_ref().map(one_spelling_each).transpose()?;

    let mut ports = Ports::default();
    let entries = document.ingress.unwrap_or_default();
    for (index, entry) in entries.iter().enumerate() {
        ports.claim_public(&entry.listen_port, &format!("ingress[{index}].listen_port"))?;
    }
    let block = document.egress.as_ref();
    let (mut egress, proxy_port) =
        block.map(|block| egress(block, &mut ports)).transpose()?.unwrap_or_default();
    let kms = kms::kms(document.kms, document.kms_proxy, is_enclavers, &mut egress, &mut ports)?;
    let api = document.api.map(|api| ports.claim_private(&api.listen_port, "api.listen_port"));
    let api_port = api.transpose()?;
    let nitriding = document.nitriding.map(|block| nitriding(&block, &mut ports)).transpose()?;
    let sync = document.sync.map(|block| fleet::sync(block, &egress, &mut ports)).transpose()?;
    let acme = document.acme.map(|block| fleet::acme(block, &egress)).transpose()?;
    let ingress = entries.iter().enumerate().map(|(index, entry)| {
        ingress::ingress(entry, &format!("ingress[{index}]"), &ports, acme.is_some())
    });
    let ingress = ingress.collect::<Result<Vec<_>, _>>()?;
    attested::check(&entries, &ingress)?;
    let unstated_tls = unstated_tls(&entries).filter(|_| !is_enclavers);
    let metrics = document.metrics.filter(|block| block.value.forward);
    let unsupervisable = unstated_tls.or_else(|| unstated_metrics_port(metrics.as_ref()?));
    let secrets = document.secrets.unwrap_or_default();
    settings::check_keys(&secrets, kms.as_ref())?;
    let mut names = BTreeSet::new();

    let is_transparent = block.and_then(|block| block.value.transparent).unwrap_or(true);
    let names_proxy = block.is_some_and(|block| block.value.proxy_port.is_some());

    Ok(Manifest {
        source: source.to_owned(),
        name: name.value,
        ingress,
        unsupervisable: unsupervisable.map(|problem| Error::new(origin, problem)),
        has_transparent_egress: !egress.is_closed() && is_transparent,
        sets_proxy_variables: is_enclavers || names_proxy || !is_transparent,
        egress,
        proxy_port,
        forwards_logs: document.logs.and_then(|logs| logs.forward).unwrap_or(false),
        metrics: metrics.map(|block| self::metrics(block.value, &ports)).transpose()?,
        settings: settings::names(&document.settings.unwrap_or_default(), "settings", &mut names)?,
        secrets: settings::names(&secrets, "secrets", &mut names)?,
        api_port,
        kms,
        nitriding,
        sync,
        acme,
    })
}

/// What a supervisor has to say about the first entry that has no `tls`.
fn unstated_tls(entries: &[schema::Ingress]) -> Option<Problem> {
    let index = entries.iter().position(|entry| entry.tls.is_none())?;
    let port = &entries[index].listen_port;
    let message = format!(
        "port {} says nothing of TLS, so the parent could read a supervised program's traffic; add \
         `tls: {{self_signed: [NAME]}}` for attested TLS, or `tls: passthrough` to pass the bytes as they are",
        port.value
    );
    Some(problem(port, &format!("ingress[{index}]"), message))
}

fn unstated_metrics_port(block: &Spanned<schema::Metrics>) -> Option<Problem> {
    let message = "give the `port` on which the supervised program serves its metrics";
    block.value.port.is_none().then(|| problem(block, "metrics", message))
}

fn metrics(block: schema::Metrics, ports: &Ports) -> Result<Metrics, Problem> {
    if let Some(port) = &block.port {
        let checked = match port.value {
            0 => Err(Invalid::Port.to_string()),
            number => ports.check_reachable(number),
        };
        checked.map_err(|why| problem(port, "metrics.port", why))?;
    }
    let is_path = |path: &str| path.starts_with('/') && path.bytes().all(|b| b.is_ascii_graphic());
    if let Some(path) = block.path.as_ref().filter(|path| !is_path(&path.value)) {
        return Err(problem(path, "metrics.path", "expected a path such as /metrics"));
    }
    let path = block.path.map_or("/metrics".to_owned(), |path| path.value);
    Ok(Metrics { port: block.port.map(|port| port.value), path })
}

/// The rules, and the port of the HTTP proxy if they allow anything.
fn egress(
    block: &Spanned<schema::Egress>,
    ports: &mut Ports,
) -> Result<(Egress, Option<u16>), Problem> {
    let schema::Egress { proxy_port, allow, deny, transparent } = &block.value;
    let is_udp = |text: &str| Rule::parse(text).is_ok_and(|rule| rule.is_udp);
    if let Some(rule) = allow.iter().flatten().find(|rule| is_udp(&rule.value))
        && *transparent == Some(false)
    {
        let message = "only transparent egress carries UDP; remove `transparent: false`";
        return Err(problem(rule, "egress.allow", message));
    }
    let rules = Egress::new(
        parse_each(allow.iter().flatten(), "egress.allow", Rule::parse)?,
        parse_each(deny.iter().flatten(), "egress.deny", Rule::parse)?,
    );
    if rules.is_closed() && proxy_port.is_none() {
        return Ok((rules, None));
    }
    let default = located(DEFAULT_PROXY_PORT, block);
    let port = ports.claim_private(proxy_port.as_ref().unwrap_or(&default), "egress.proxy_port")?;
    let port = (!rules.is_closed()).then_some(port);
    Ok((rules, port))
}

fn nitriding(block: &Spanned<schema::Nitriding>, ports: &mut Ports) -> Result<Nitriding, Problem> {
    let default = located(DEFAULT_INTERNAL_PORT, block);
    let port = block.value.internal_port.as_ref().unwrap_or(&default);
    Ok(Nitriding {
        internal_port: ports.claim_private(port, "nitriding.internal_port")?,
        wait_for_app: block.value.wait_for_app.unwrap_or(false),
    })
}

fn one_spelling_each(sources: &schema::Sources) -> Result<(), Problem> {
    for (old, old_key, new, new_key) in [
        (&sources.supervisor, "sources.supervisor", &sources.odyn, "odyn"),
        (&sources.wrapper, "sources.wrapper", &sources.sleeve, "sleeve"),
    ] {
        if let (Some(old), Some(_)) = (old, new) {
            let message = format!("this is the older name of `{new_key}`; keep one");
            return Err(problem(old, old_key, message));
        }
    }
    Ok(())
}
