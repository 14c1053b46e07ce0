//! Calls to a driver, and how they fail.

use std::fmt;

pub use tonic::Code;

use super::{Origin, Secrets, Spec, Text};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Publish {
    pub spec: Spec,
    pub node_id: Text,
    pub capability: Capability,
    pub read_only: bool,
    pub secrets: Secrets,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Unpublish {
    pub handle: Text,
    pub node_id: Text,
    pub secrets: Secrets,
    pub origin: Origin,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Capability {
    pub access: AccessType,
    pub mode: AccessMode,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum AccessType {
    Block,
    Mount { fs_type: Text, options: super::Sensitive<Vec<Text>> },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AccessMode {
    SingleNodeWriter,
    SingleNodeSingleWriter,
    SingleNodeMultiWriter,
    MultiNodeReaderOnly,
    MultiNodeMultiWriter,
}

/// A failed call, under the code that Go's gRPC client would give it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CallError {
    pub code: Code,
    /// As received: it may echo a secret.
    pub description: String,
    /// False if our side made up the code: on a timeout, a lost connection or an oversized reply.
    pub from_driver: bool,
}

impl CallError {
    /// Go's name for the code, which tools and dashboards match.
    pub fn code_name(&self) -> &'static str {
        match self.code {
            Code::Ok => "OK",
            Code::Cancelled => "Canceled",
            Code::Unknown => "Unknown",
            Code::InvalidArgument => "InvalidArgument",
            Code::DeadlineExceeded => "DeadlineExceeded",
            Code::NotFound => "NotFound",
            Code::AlreadyExists => "AlreadyExists",
            Code::PermissionDenied => "PermissionDenied",
            Code::ResourceExhausted => "ResourceExhausted",
            Code::FailedPrecondition => "FailedPrecondition",
            Code::Aborted => "Aborted",
            Code::OutOfRange => "OutOfRange",
            Code::Unimplemented => "Unimplemented",
            Code::Internal => "Internal",
            Code::Unavailable => "Unavailable",
            Code::DataLoss => "DataLoss",
            Code::Unauthenticated => "Unauthenticated",
        }
    }
}

impl fmt::Display for CallError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rpc error: code = {} desc = {}", self.code_name(), self.description)
    }
}

impl std::error::Error for CallError {}
