//! Which failed requests may simply be sent again, to the API server and the driver alike.

use std::error::Error;

/// Whether the server cannot have acted on the request: it was retiring the connection, or the request never left.
pub fn is_unprocessed(error: &hyper::Error) -> bool {
    let is_refusal = |error: &h2::Error| {
        error.is_remote() && (error.is_go_away() || error.reason() == Some(h2::Reason::REFUSED_STREAM))
    };
    error.is_canceled() || error.source().and_then(|source| source.downcast_ref()).is_some_and(is_refusal)
}
