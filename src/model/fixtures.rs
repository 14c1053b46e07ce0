//! Objects for unit tests.

use std::sync::Arc;

use proptest::test_runner::{Config, RngSeed};

use super::*;

pub fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

pub fn driver() -> Driver {
    Driver::new("disk.example.com", Abilities { publish: true, ..Abilities::default() })
}

pub fn meta(name: &str) -> Meta {
    Meta { name: name.into(), uid: (*format!("uid-{name}")).into(), version: 1, deleting: false, finalizers: [].into() }
}

pub fn held(meta: Meta) -> Meta {
    Meta { finalizers: [driver().finalizer].into(), ..meta }
}

pub fn spec(handle: &str) -> Spec {
    let access_modes = AccessModes::from_iter(["ReadWriteOnce"]);
    Spec {
        handle: handle.into(),
        profile: Arc::new(Profile { driver: driver().name, access_modes, ..Profile::default() }),
    }
}

/// A PersistentVolume whose handle is `handle-<name>`.
pub fn volume(name: &str) -> Volume {
    Volume { meta: meta(name), spec: Ok(spec(&format!("handle-{name}"))), migrated_to: None, notes: None }
}

/// A CSINode whose ID is `id-<name>`.
pub fn node(name: &str) -> Node {
    Node { meta: meta(name), id: Some(format!("id-{name}").into()) }
}

/// A new attachment named `<volume>-<node>`.
pub fn attachment(volume: &str, node: &str) -> Attachment {
    Attachment {
        meta: meta(&format!("{volume}-{node}")),
        attacher: driver().name,
        node: node.into(),
        source: Source::Volume(volume.into()),
        attached: false,
        has_attach_error: false,
        requested_at: 0,
        node_id: None,
        record: None,
        mark: None,
        retry: 0,
        others_metadata: 0,
    }
}

/// An attachment as it is after our publish intent.
pub fn intended(volume: &str, node: &str) -> Attachment {
    let (new, id) = (attachment(volume, node), Text::from(format!("id-{node}")));
    let record = Record {
        handle: format!("handle-{volume}").into(),
        published_as: None,
        secret: None,
        node_ids: [id.clone()].into(),
    };
    Attachment { meta: held(new.meta), node_id: Some(id), record: Some(Box::new(Ok(record))), ..new }
}

pub fn attached(volume: &str, node: &str) -> Attachment {
    Attachment { attached: true, ..intended(volume, node) }
}

pub fn deleting(mut attachment: Attachment) -> Attachment {
    attachment.meta.deleting = true;
    attachment.meta.version += 1;
    attachment
}

/// What the API server makes of our write.
pub fn changed(attachment: &Attachment, driver: &Driver, change: &Change) -> Attachment {
    let mut after = attachment.clone();
    let others = || attachment.meta.finalizers.iter().filter(|name| **name != driver.finalizer).cloned();
    match change {
        Change::PublishIntent { node_id, record } => {
            if !attachment.meta.is_held_by(driver) {
                after.meta.finalizers = others().chain([driver.finalizer.clone()]).collect();
            }
            after.node_id = Some(node_id.clone());
            after.record = record.clone().map(|record| Box::new(Ok(record))).or(after.record);
        }
        Change::Attached(_) => (after.attached, after.has_attach_error) = (true, false),
        Change::Failed(failure) => after.has_attach_error |= failure.operation == Operation::Attach,
        Change::Detached => (after.attached, after.has_attach_error) = (false, false),
        Change::RemoveFinalizer => after.meta.finalizers = others().collect(),
    }
    after.meta.version += 1;
    after
}
