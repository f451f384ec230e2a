//! A failed call, in words that name what was being done and the fix.

use std::time::Duration;

use kube::client::AuthError;
use portdrift_connection::retry_after;

use crate::roles::how_to_get;

/// A failed call.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum Error {
    #[error("permission to {action} is missing ({message}); {}", how_to_get(.action))]
    Forbidden { action: String, message: String },
    #[error(
        "you may not list pods in the whole cluster, or in the namespace {namespaces}. Name a namespace that you may \
         read with -n, or ask for the ClusterRole {role}"
    )]
    NoPods { namespaces: String, role: &'static str },
    #[error("the API server does not accept the credentials; log in again, or check the kubeconfig")]
    Unauthorized,
    #[error("cannot {action}: the login plugin gave no new credentials; log in again, or run it by hand to see why")]
    Login { action: String },
    #[error("cannot {action}: {message}")]
    Refused { action: String, code: u16, message: String },
    #[error("cannot {action}: the API server is too busy ({code}: {message}); check its load and its flow control")]
    Busy { action: String, code: u16, message: String, retry_after: Duration },
    #[error("cannot {action}: {cause}; check that the API server is up and that its address and certificate are right")]
    Unreachable { action: String, cause: String },
    #[error("cannot {action}: no answer within {} s; the API server is overloaded, or the network drops packets to it", .waited.as_secs())]
    TimedOut { action: String, waited: Duration },
    #[error("cannot {action}: portdrift does not understand the API server's answer: {cause}")]
    Garbled { action: String, cause: serde_json::Error },
}

impl Error {
    pub(crate) fn of(action: &str, error: kube::Error) -> Self {
        let action = action.to_owned();
        match error {
            kube::Error::Api(status) => match status.code {
                401 => Self::Unauthorized,
                403 => Self::Forbidden { action, message: status.message },
                code if code == 429 || !retry_after(&status).is_zero() => {
                    Self::Busy { action, code, retry_after: retry_after(&status), message: status.message }
                }
                code => Self::Refused { action, code, message: status.message },
            },
            kube::Error::SerdeError(cause) => Self::Garbled { action, cause },
            // The library's message quotes the plugin's output, which may hold a token.
            error if causes(&error).any(is_of_login_plugin) => Self::Login { action },
            error => Self::Unreachable { action, cause: root_cause(&error) },
        }
    }

    /// How long the server asked to wait before the call is made again.
    pub(crate) fn retry_after(&self) -> Duration {
        if let Self::Busy { retry_after, .. } = self { *retry_after } else { Duration::ZERO }
    }

    /// The HTTP status, where there was an answer.
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Forbidden { .. } | Self::NoPods { .. } => Some(403),
            Self::Unauthorized => Some(401),
            Self::Refused { code, .. } | Self::Busy { code, .. } => Some(*code),
            Self::Login { .. } | Self::Unreachable { .. } | Self::TimedOut { .. } | Self::Garbled { .. } => None,
        }
    }
}

/// The layers above it only say that a request failed.
fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    causes(error).last().unwrap_or(error).to_string()
}

fn causes<'a>(
    error: &'a (dyn std::error::Error + 'static),
) -> impl Iterator<Item = &'a (dyn std::error::Error + 'static)> {
    std::iter::successors(Some(error), |error| error.source())
}

fn is_of_login_plugin(error: &(dyn std::error::Error + 'static)) -> bool {
    matches!(
        error.downcast_ref(),
        Some(AuthError::AuthExecStart(_) | AuthError::AuthExecRun { .. } | AuthError::AuthExecParse(_))
    )
}
