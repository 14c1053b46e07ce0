use super::{Driver, Mark, Meta, PublishContext, Record, Spec, Text, Uid, Unreadable, Volume, disk, names};

/// A VolumeAttachment.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Attachment {
    pub meta: Meta,
    pub attacher: Text,
    pub node: Text,
    pub source: Source,
    pub attached: bool,
    pub has_attach_error: bool,
    /// When the present operation was asked for, by creation or deletion, in seconds since 1970.
    pub requested_at: i64,
    /// From [`names::NODE_ID_ANNOTATION`]; never empty.
    pub node_id: Option<Text>,
    pub record: Option<Box<Result<Record, Unreadable>>>,
    /// The mark of the plugin's `mount`. One that cannot be read counts too.
    pub mark: Option<Box<Result<Mark, Unreadable>>>,
    /// The fingerprint of [`names::RETRY_ANNOTATION`].
    pub retry: u64,
    /// The fingerprint of its labels, and of the annotations that no attacher writes.
    pub others_metadata: u64,
}

/// Stands for one attachment. Names recur, and an attachment must inherit nothing from a namesake.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub uid: Uid,
    pub name: Text,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    /// The name of a PersistentVolume.
    Volume(Text),
    Inline(Spec),
    /// A kind of source that is newer than we are.
    Unknown,
}

impl Attachment {
    pub fn key(&self) -> Key {
        Key { uid: self.meta.uid.clone(), name: self.meta.name.clone() }
    }

    pub fn volume_name(&self) -> Option<&Text> {
        match &self.source {
            Source::Volume(name) => Some(name),
            Source::Inline(_) | Source::Unknown => None,
        }
    }

    /// The record, if there is one and it can be read.
    pub fn record(&self) -> Option<&Record> {
        self.record.as_deref()?.as_ref().ok()
    }

    /// The node IDs that we have published to for it, oldest first.
    pub fn recorded_ids(&self) -> &[Text] {
        self.record().map_or(&[], |record| &record.node_ids)
    }

    pub fn records(&self, node_id: &Text) -> bool {
        self.recorded_ids().contains(node_id)
    }

    /// Whether its state is not the one that Kubernetes asks for.
    pub fn is_pending(&self, driver: &Driver) -> bool {
        match self.operation() {
            Operation::Attach => !self.attached,
            Operation::Detach => self.meta.is_held_by(driver),
        }
    }

    /// Whether it is deleted and no detach can follow. Only others' finalizers keep it.
    pub fn is_released(&self, driver: &Driver) -> bool {
        self.meta.deleting && !self.meta.is_held_by(driver)
    }

    pub fn unreadable_record(&self) -> Option<&Unreadable> {
        self.record.as_deref()?.as_ref().err()
    }

    /// The handle of the volume, as far as the attachment itself says.
    pub fn own_handle(&self) -> Option<&Text> {
        match &self.source {
            Source::Inline(spec) => Some(&spec.handle),
            Source::Volume(_) | Source::Unknown => self.record().map(Record::published_handle),
        }
    }

    /// The handle of the volume, given the PersistentVolume that the attachment names.
    pub fn handle<'a>(&'a self, volume: Option<&'a Volume>) -> Option<&'a Text> {
        self.own_handle().or_else(|| volume?.handle())
    }

    /// False if the name proves that Kubernetes made this attachment for another handle.
    pub fn name_fits(&self, handle: &str) -> bool {
        !names::is_hashed(&self.meta.name) || self.is_named_after(handle) || disk::may_change(&self.attacher, handle)
    }

    pub fn is_named_after(&self, handle: &str) -> bool {
        *self.meta.name == names::attachment(handle, &self.attacher, &self.node)
    }

    /// Every node ID that the volume may have been published to, oldest first.
    pub fn node_ids(&self) -> impl Iterator<Item = &Text> {
        self.recorded_ids().iter().chain(self.node_id.iter().filter(|id| !self.records(id)))
    }

    pub fn operation(&self) -> Operation {
        if self.meta.deleting { Operation::Detach } else { Operation::Attach }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operation {
    Attach,
    Detach,
}

impl Operation {
    pub const ALL: [Self; 2] = [Self::Attach, Self::Detach];

    pub fn verb(self) -> &'static str {
        match self {
            Self::Attach => "attach",
            Self::Detach => "detach",
        }
    }
}

/// Why an attach or detach failed, in words that are safe to store and to log.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Failure {
    pub operation: Operation,
    pub message: String,
    /// The gRPC code for `errorCode`.
    pub code: Option<i32>,
}

/// A write to an attachment. It takes effect only on the very version that it was decided on.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Change {
    /// Add our finalizer and say what is about to be published. Without a record, the stored one stays.
    PublishIntent {
        node_id: Text,
        record: Option<Record>,
    },
    Attached(PublishContext),
    Failed(Failure),
    Detached,
    RemoveFinalizer,
}
