//! Everything that speaks to the API server.

pub mod connect;
