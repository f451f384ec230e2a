//! The main statement about a pod, and what to do about it.

use portdrift_cluster::{Cluster, Pod};
use portdrift_model::why::Verdict;
use portdrift_scheduling::{Fit, Placement, device_class_resource, unmodelled};

use crate::words::some_of;

pub(super) struct Conclusion {
    pub verdict: Verdict,
    pub text: String,
    pub advice: Vec<String>,
}

pub(super) fn conclude(verdict: Verdict, text: String, advice: Vec<String>) -> Conclusion {
    Conclusion { verdict, text, advice }
}

/// A remedy's comments and commands, as lines of advice.
pub(super) fn advice_lines(remedy: &str) -> Vec<String> {
    remedy.lines().map(|line| line.trim_start_matches("# ").to_owned()).collect()
}

/// The names of the nodes on which the pod fits, if there are any.
pub(super) fn open_nodes(fits: &[Fit<'_>]) -> Option<String> {
    Some(some_of(fits.iter().filter(|fit| fit.fits()).map(|fit| &fit.node.name))).filter(|names| !names.is_empty())
}

/// For a pod that may fit, where the model cannot tell.
pub(super) fn of_unmodelled(cluster: &Cluster, pod: &Pod, fits: &Placement<'_>) -> Option<Conclusion> {
    let text = match open_nodes(fits) {
        Some(open) => {
            let what = unmodelled(cluster, pod, fits).into_iter().next()?;
            format!("{pod} may fit on {open}, but portdrift cannot check {what}.")
        }
        None => {
            let name = device_class_resource(cluster, pod, fits)?;
            format!("{pod} fits only if a DeviceClass provides {name}. See `kubectl get deviceclasses,resourceslices`.")
        }
    };
    let advice = pod.refusal().map(|_| "Rely on the scheduler's own message.".to_owned());
    Some(conclude(Verdict::NotChecked, text, advice.into_iter().collect()))
}
