//! A mistake in the pod's own spec that the API server accepts, and that the kubelet reports as something else.

use portdrift_cluster::{Pod, object::Quantity};

use super::problem::Problem;

/// The errors that a tiny memory limit causes. The limit is also the size of the volume with the pod's token.
const SIGNS_OF_NO_MEMORY: &[&str] = &["no space left on device", "memory", "OCI runtime"];

/// Puts a tiny memory limit first among `problems`, in place of those that it causes.
pub(super) fn blame_memory_limit(pod: &Pod, problems: &mut Vec<Problem>) {
    let Some(tiny) = pod.trouble().and_then(|trouble| trouble.tiny_memory_limit.as_ref()) else { return };
    let whose = tiny.container.as_ref().map_or_else(|| "the pod".to_owned(), |name| format!("its container {name}"));
    let text = format!("the memory limit of {whose} is {}, which is too small to start anything", describe(tiny.limit));
    let advice = "Write the limit with the unit Mi, as in 128Mi. The unit m means thousandths of a byte, and a number \
                  with no unit means bytes.";
    problems.retain(|other| other.is_cause && !SIGNS_OF_NO_MEMORY.iter().any(|sign| other.text.contains(sign)));
    problems.insert(0, Problem::cause(text).advise(advice));
}

fn describe(limit: Quantity) -> String {
    let (bytes, thousandths) = (limit.0 / 1000, limit.0 % 1000);
    match thousandths {
        0 => format!("{bytes} bytes"),
        _ => format!("{} ({bytes}.{thousandths:03} bytes)", String::from(limit)),
    }
}

/// For a pod whose containers run.
pub(super) fn unresolved_probe(pod: &Pod) -> Option<Problem> {
    let probe = pod.requirements.unresolved_probes.iter().find(|probe| probe.blocks_readiness())?;
    Some(Problem::cause(format!("it cannot become ready: {probe}")).advise(probe.fix()))
}
