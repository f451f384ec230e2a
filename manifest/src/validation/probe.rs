//! A container's probes and lifecycle hooks.

use super::names::{HEADER_NAME, port_number, port_number_or_name};
use crate::{error::Checked, field::Field};

pub(super) const PROBES: [&str; 3] = ["livenessProbe", "readinessProbe", "startupProbe"];

pub(super) fn validate(container: Field<'_>, spec: Field<'_>) -> Checked {
    for name in PROBES.into_iter().filter(|name| container.get(name).exists()) {
        let probe = container.get(name);
        probe.has_one_of(&["exec", "httpGet", "tcpSocket", "grpc"])?;
        action(probe)?;
        for key in ["initialDelaySeconds", "timeoutSeconds", "periodSeconds", "successThreshold", "failureThreshold"] {
            probe.get(key).at_least(0)?;
        }
        let (successes, grace) = (probe.get("successThreshold"), probe.get("terminationGracePeriodSeconds"));
        if name == "readinessProbe" {
            grace.forbidden("in a readiness probe")?;
        } else {
            grace.at_least(1)?;
            successes.ensure(successes.number() <= 1, "it must be 1 in a liveness or startup probe")?;
        }
    }
    let hooks = ["lifecycle.postStart", "lifecycle.preStop"].map(|path| container.get(path));
    for hook in hooks.into_iter().filter(|hook| hook.exists()) {
        hook.has_one_of(&["exec", "httpGet", "tcpSocket", "sleep"])?;
        action(hook)?;
        let (sleep, grace) = (hook.get("sleep.seconds"), spec.get("terminationGracePeriodSeconds"));
        let is_in_time =
            sleep.number() <= grace.value().as_i64().map_or(30, |seconds| if seconds < 0 { 1 } else { seconds });
        sleep.ensure(is_in_time, "it cannot be longer than terminationGracePeriodSeconds, which is 30 by default")?;
    }
    Ok(())
}

fn action(handler: Field<'_>) -> Checked {
    for (name, action) in handler.entries() {
        match name {
            "exec" => action.get("command").required()?,
            "grpc" => port_number(action.get("port"))?,
            "sleep" => action.get("seconds").at_least(0)?,
            "tcpSocket" => port_number_or_name(action.get("port"))?,
            "httpGet" => {
                port_number_or_name(action.get("port"))?;
                action.get("scheme").one_of(&["HTTP", "HTTPS"])?;
                action.get("httpHeaders").items().try_for_each(|header| HEADER_NAME.check(header.get("name")))?;
            }
            _ => {}
        }
    }
    Ok(())
}
