//! The cluster, read once into the sidecar's own cache.

use std::{collections::HashMap, sync::Arc};

use kube::runtime::watcher::Event;

use super::Progress;
use crate::{
    cache::Cache,
    config::Config,
    k8s::{ApiError, Inspector},
    model::{Attachment, Driver, Objects, Text, Volume},
    reconcile::{Policy, Subject, View},
};

pub struct Snapshot {
    pub driver: Driver,
    pub cache: Cache,
    pub policy: Policy,
    /// Those that an attachment of ours names and the cache does not keep. The sidecar reads them when it needs them.
    foreign_volumes: HashMap<Text, Arc<Volume>>,
}

impl Snapshot {
    pub async fn read(api: &Inspector, config: &Config, driver: Driver, progress: &Progress) -> Result<Self, ApiError> {
        let mut cache = Cache::new(driver.clone());
        let mut foreign_volumes = HashMap::new();

        // Attachments first: what they name is older than they are, and so in the later lists.
        progress.begin("VolumeAttachments");
        let see_attachment = |event| {
            progress.count_one();
            cache.apply_attachment(event);
        };
        api.list_attachments(see_attachment).await?;

        progress.begin("PersistentVolumes");
        let see_volume = |event: Event<Volume>| {
            progress.count_one();
            if let Event::InitApply(volume) = &event
                && !volume.is_served_by(&driver.name)
                && cache.attachments_naming(&volume.meta.name).next().is_some()
            {
                foreign_volumes.insert(volume.meta.name.clone(), Arc::new(volume.clone()));
            }
            cache.apply_volume(event);
        };
        api.list_volumes(see_volume).await?;

        progress.begin("CSINodes");
        api.list_nodes(&driver, |event| _ = cache.apply_node(event)).await?;

        let default_fs_type = config.default_fstype.as_str().into();
        let policy = Policy { default_fs_type, prevent_multi_attach: config.prevent_multi_attach };
        Ok(Self { driver, cache, policy, foreign_volumes })
    }

    /// That of an attacher that has just started, and remembers nothing.
    pub fn view(&self) -> View<'_> {
        let memos = const { &std::collections::BTreeMap::new() };
        View { driver: &self.driver, policy: &self.policy, objects: &self.cache, memos }
    }

    /// Has `decide` look at the attachment with its PersistentVolume and CSINode.
    pub fn decide<T>(&self, attachment: &Attachment, decide: impl FnOnce(&View, &Subject) -> T) -> T {
        let find = |name: &Text| self.cache.volume(name).or_else(|| self.foreign_volumes.get(name).cloned());
        let volume = attachment.volume_name().and_then(find);
        let node = self.cache.node(&attachment.node);
        decide(&self.view(), &Subject { attachment, volume, node: node.as_deref() })
    }
}

/// How findings name an attachment. Its own name is a hash, which tells a reader nothing.
pub fn describe(attachment: &Attachment) -> String {
    let volume = attachment.volume_name().map_or("an inline volume", |name| name);
    format!("{volume} on node {} (VolumeAttachment {})", attachment.node, attachment.meta.name)
}
