//! Why a node gives no work, or no answer to a call.

use hyper::StatusCode;

/// The error codes that Bitcoin Core and its kin share.
pub(super) const METHOD_NOT_FOUND: i64 = -32601;
pub(super) const BLOCK_NOT_FOUND: i64 = -5;
pub(super) const NO_PEERS: i64 = -9;
pub(super) const SYNCING: i64 = -10;
pub(super) const UNDECODABLE_BLOCK: i64 = -22;
const WARMING_UP: i64 = -28;

#[derive(Debug, thiserror::Error)]
pub(super) enum NodeError {
    /// The call did not get through, or its reply did not.
    #[error("{0}")]
    NoReply(String),
    #[error("the node refused the login; check user and password, or cookie_file")]
    LoginRefused,
    /// With the start of the body.
    #[error("HTTP status {0} {1}")]
    Status(StatusCode, String),
    /// The node understood the call, and said no.
    #[error("the node says: {message} (error {code})")]
    Refused { code: i64, message: String },
    /// What the node said cannot be read or used, and why.
    #[error("{0}")]
    Unusable(String),
}

impl NodeError {
    /// Whether it says nothing of the call itself, so that another try may get an answer.
    pub(super) fn is_passing(&self) -> bool {
        match self {
            Self::NoReply(_) | Self::LoginRefused => true,
            Self::Status(status, _) => matches!(status.as_u16(), 408 | 429 | 502..=504),
            Self::Refused { code, .. } => *code == WARMING_UP,
            Self::Unusable(_) => false,
        }
    }
}

pub(super) fn unusable(why: impl ToString) -> NodeError {
    NodeError::Unusable(why.to_string())
}

/// For a call that mining can do without: `None` if the node lacks it, or may not answer it.
pub(super) fn if_offered<T>(answer: Result<T, NodeError>) -> Result<Option<T>, NodeError> {
    match answer {
        Err(error) if error.is_passing() => Err(error),
        answer => Ok(answer.ok()),
    }
}
