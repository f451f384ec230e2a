//! One reason why a pod that has a node does not run.

use portdrift_cluster::{Event, Pod};

use crate::remedy::command;

const LONGEST_HEADLINE: usize = 160;

#[derive(Clone, Debug)]
pub(in crate::why) struct Problem {
    /// In words that other pods with the same problem share.
    pub headline: String,
    /// It follows "POD is bound to NODE, but".
    pub text: String,
    pub advice: Vec<String>,
    /// It names a cause. Otherwise it only describes the pod's state, and a finding may know more.
    pub is_cause: bool,
    /// The Event that `text` quotes.
    pub event: Option<Event>,
}

impl Problem {
    /// What is seen of the pod, with no known cause.
    pub fn state(text: impl Into<String>) -> Self {
        let text = text.into();
        Self { headline: text.clone(), text, advice: Vec::new(), is_cause: false, event: None }
    }

    pub fn cause(text: impl Into<String>) -> Self {
        Self { is_cause: true, ..Self::state(text) }
    }

    /// Adds what only this pod has to the text, and not to the headline.
    pub fn detail(self, detail: impl AsRef<str>) -> Self {
        Self { text: format!("{}{}", self.text, detail.as_ref()), ..self }
    }

    /// Adds an error of Kubernetes. Pods whose errors differ only in names, ids and addresses share a headline.
    pub fn quote(self, error: &str, pod: &Pod) -> Self {
        let error = error.trim().trim_end_matches(['.', ':']);
        if error.is_empty() {
            return self;
        }
        let names_pod = |word: &str| word.split(['"', '/', '_', ':', '(', ')']).any(|part| part == &*pod.name);
        let varies = |word: &str| word.contains(|c: char| c.is_ascii_digit()) || names_pod(word);
        let mut words: Vec<_> = error.split(' ').map(|word| if varies(word) { "..." } else { word }).collect();
        words.dedup();
        let headline = format!("{}: {}", self.headline, words.join(" ")).chars().take(LONGEST_HEADLINE).collect();
        Self { headline, text: format!("{}: {error}", self.text), ..self }
    }

    pub fn shown_by(self, event: &Event) -> Self {
        Self { event: Some(event.clone()), ..self }
    }

    pub fn is_of_sandbox(&self) -> bool {
        self.event.as_ref().is_some_and(|event| event.reason == "FailedCreatePodSandBox")
    }

    pub fn advise(mut self, advice: impl Into<String>) -> Self {
        self.advice.push(advice.into());
        self
    }
}

/// `kubectl -n NAMESPACE WORDS`.
pub(super) fn kubectl(pod: &Pod, words: &[&str]) -> String {
    command(["kubectl", "-n", pod.namespace()].iter().chain(words))
}

pub(super) fn describe_pod(pod: &Pod) -> String {
    kubectl(pod, &["describe", "pod", &pod.name])
}
