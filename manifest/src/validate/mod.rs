//! The checks that types alone cannot make, from a parsed document to a [`Manifest`].

mod attested;
mod enclaver;
mod fleet;
mod ingress;
mod kms;
mod ports;
mod value;

use serde_saphyr::Spanned;

use self::ports::Ports;
use self::value::{located, parse_each, problem};
use crate::error::{Error, Problem};
use crate::{Egress, Manifest, Nitriding, Rule, schema};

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

    Ok(Manifest {
        source: source.to_owned(),
        name: name.value,
        ingress,
        unstated_tls: unstated_tls.map(|problem| Error::new(origin, problem)),
        has_transparent_egress: !egress.is_closed()
            && block.and_then(|block| block.value.transparent).unwrap_or(true),
        egress,
        proxy_port,
        forwards_logs: document.logs.and_then(|logs| logs.forward).unwrap_or(false),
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

/// The rules, and the port of the HTTP proxy if they allow anything.
fn egress(
    block: &Spanned<schema::Egress>,
    ports: &mut Ports,
) -> Result<(Egress, Option<u16>), Problem> {
    let schema::Egress { proxy_port, allow, deny, .. } = &block.value;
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
