//! What can go wrong in the agent. A scan never fails: it reports each source's failure in its result.

use std::{io, path::PathBuf, time::Duration};

/// A step that failed.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum Error {
    #[error("cannot {step}: {}", describe(.cause))]
    Request { step: &'static str, cause: Box<kube::Error> },
    #[error("cannot {step}: the API server gave no answer in {} s", .waited.as_secs())]
    Timeout { step: &'static str, waited: Duration },
    #[error("cannot write {}: {cause}; give --alive-file a writable directory", .file.display())]
    WriteAlive { file: PathBuf, cause: io::Error },
    #[error("cannot read {}: {cause}; the agent writes it once it runs with --alive-file", .file.display())]
    ReadAlive { file: PathBuf, cause: io::Error },
    #[error("the agent's last scan was {} s ago", .age.as_secs())]
    Stalled { age: Duration },
    #[error("the agent has not published its report; its log says why")]
    NotPublished,
}

impl Error {
    /// The API server's refusal, if that is what this is.
    pub(crate) fn status(&self) -> Option<&kube::core::Status> {
        let Self::Request { cause, .. } = self else { return None };
        if let kube::Error::Api(status) = &**cause { Some(status) } else { None }
    }
}

fn describe(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => format!("{} ({})", status.message.trim(), status.code),
        _ => {
            let root = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source()).last();
            root.map(ToString::to_string).unwrap_or_default()
        }
    }
}
