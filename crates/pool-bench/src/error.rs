//! Why a measurement has no result. A wrong reply is an error, since a fast one proves nothing.

use std::io;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("cannot {action}: {cause}")]
    Io { action: String, cause: io::Error },
    #[error("HTTP failed: {0}")]
    Http(#[from] hyper::Error),
    #[error("WebSocket failed: {0}")]
    WebSocket(#[from] tokio_tungstenite::tungstenite::Error),
    #[error("the server answered {0}; are its request and connection limits lifted?")]
    Status(http::StatusCode),
    #[error("the server answered 401; is --key one of its keys?")]
    Unauthorized,
    #[error("the server has no such method")]
    NoSuchMethod,
    #[error("the server refused: {0}")]
    Refused(String),
    #[error("a reply has the wrong shape: {0}")]
    Shape(#[from] serde_json::Error),
    #[error("{0}")]
    Wrong(String),
    #[error("gave up waiting for {0}")]
    Timeout(&'static str),
    #[error("the server ended ({status}); its output ends with:\n{output}")]
    Exited { status: std::process::ExitStatus, output: String },
    #[error("{0}")]
    Usage(String),
    #[error("{0} of the checks failed")]
    Faults(usize),
    #[error("interrupted")]
    Interrupted,
}

/// Names the action that an I/O error came from.
pub(crate) fn cannot(action: impl ToString) -> impl FnOnce(io::Error) -> Error {
    move |cause| Error::Io { action: action.to_string(), cause }
}

/// Returns [`Error::Wrong`] unless the condition holds.
macro_rules! check {
    ($holds:expr, $($message:tt)+) => {
        let holds: bool = $holds;
        if !holds {
            return Err($crate::error::Error::Wrong(format!($($message)+)));
        }
    };
}
pub(crate) use check;
