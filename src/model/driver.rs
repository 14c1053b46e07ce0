use super::{Text, names};

/// Who answered on the socket.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Driver {
    pub name: Text,
    pub finalizer: Text,
    pub can: Abilities,
}

/// The controller capabilities that change what we do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Abilities {
    pub publish: bool,
    pub publish_read_only: bool,
    pub single_node_multi_writer: bool,
    pub list_published_nodes: bool,
}

impl Driver {
    pub fn new(name: &str, can: Abilities) -> Self {
        Self { name: name.into(), finalizer: names::finalizer(name).into(), can }
    }
}
