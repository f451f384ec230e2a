//! An Ingress and an IngressClass.

use super::names::{self, DNS_LABEL, DNS_SUBDOMAIN, PORT_NAME, port_number};
use crate::{error::Checked, field::Field};

/// The API server refuses these anywhere in a path of the type Exact or Prefix.
const AMBIGUOUS_STEPS: [&str; 5] = ["//", "/./", "/../", "%2f", "%2F"];

pub(super) fn ingress(spec: Field<'_>) -> Checked {
    let (rules, default) = (spec.get("rules"), spec.get("defaultBackend"));
    rules.ensure(rules.is_filled() || default.exists(), "an Ingress needs rules or a defaultBackend")?;
    DNS_SUBDOMAIN.check_if_present(spec.get("ingressClassName"))?;
    if default.exists() {
        backend(default)?;
    }
    rules.items().try_for_each(rule)?;
    for tls in spec.get("tls").items() {
        tls.get("hosts").items().try_for_each(host_name)?;
        DNS_SUBDOMAIN.check_if_filled(tls.get("secretName"))?;
    }
    Ok(())
}

fn rule(rule: Field<'_>) -> Checked {
    let (host, paths) = (rule.get("host"), rule.get("http.paths"));
    if host.is_filled() {
        host.ensure(names::address(host.text()).is_none(), "it must be a DNS name, and not an IP address")?;
        host_name(host)?;
    }
    if rule.get("http").exists() {
        paths.required()?;
    }
    paths.items().try_for_each(http_path)
}

fn host_name(host: Field<'_>) -> Checked {
    DNS_SUBDOMAIN.check_text(host.text().strip_prefix("*.").unwrap_or(host.text()), host)
}

fn http_path(entry: Field<'_>) -> Checked {
    let (path_type, path) = (entry.get("pathType"), entry.get("path"));
    path_type.ensure(path_type.exists(), "this field is required. Use Prefix, Exact or ImplementationSpecific")?;
    path_type.exactly_one_of(&["Prefix", "Exact", "ImplementationSpecific"])?;
    let (text, is_free_form) = (path.text(), path_type.text() == "ImplementationSpecific");
    path.ensure(text.starts_with('/') || (is_free_form && text.is_empty()), "the path must start with `/`")?;
    let is_ambiguous =
        AMBIGUOUS_STEPS.iter().any(|step| text.contains(step)) || text.ends_with("/.") || text.ends_with("/..");
    path.ensure(is_free_form || !is_ambiguous, "the path cannot have `//`, `%2F`, or a step that is `.` or `..`")?;
    backend(entry.get("backend"))
}

fn backend(backend: Field<'_>) -> Checked {
    backend.has_one_of(&["service", "resource"])?;
    if backend.get("resource").exists() {
        return names::reference(backend.get("resource"));
    }
    DNS_LABEL.check(backend.get("service.name"))?;
    let port = backend.get("service.port");
    let (name, number) = (port.get("name"), port.get("number"));
    port.ensure(name.is_filled() != (number.number() != 0), "it needs exactly one of: name, number")?;
    if name.is_filled() { PORT_NAME.check(name) } else { port_number(number) }
}

pub(super) fn class(spec: Field<'_>) -> Checked {
    let (controller, parameters) = (spec.get("controller"), spec.get("parameters"));
    let (domain, path) = controller.text().split_once('/').unwrap_or_default();
    let is_valid = (DNS_SUBDOMAIN.accepts)(domain) && !path.is_empty();
    controller.ensure(is_valid, "write a domain and a path, such as example.com/ingress")?;
    if parameters.exists() { names::reference(parameters) } else { Ok(()) }
}
