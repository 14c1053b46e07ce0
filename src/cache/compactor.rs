use std::sync::Arc;

use super::interner::Interner;
use crate::model::{Attachment, Profile, Source, Text, Volume};

/// Makes objects small before they are cached, mostly by having them share what they have in common.
#[derive(Default)]
pub struct Compactor {
    texts: Interner<Text>,
    lists: Interner<Arc<[Text]>>,
    profiles: Interner<Arc<Profile>>,
}

impl Compactor {
    pub fn attachment(&mut self, attachment: &mut Attachment) {
        self.lists.share(&mut attachment.meta.finalizers);
        let texts = [&mut attachment.node, &mut attachment.attacher].into_iter().chain(&mut attachment.node_id);
        texts.for_each(|text| self.texts.share(text));
        if let Source::Volume(name) = &mut attachment.source {
            self.texts.share(name);
        }
        if let Some(Ok(record)) = attachment.record.as_deref_mut() {
            self.texts.share(&mut record.handle);
            self.lists.share(&mut record.node_ids);
        }
    }

    pub fn volume(&mut self, volume: &mut Volume) {
        self.lists.share(&mut volume.meta.finalizers);
        self.texts.share(&mut volume.meta.name);
        if let Ok(spec) = &mut volume.spec {
            self.texts.share(&mut spec.handle);
            // A driver may give each volume an attribute of its own, but the keys and most values recur.
            for (key, value) in &mut Arc::make_mut(&mut spec.profile).attributes {
                self.texts.share(key);
                self.texts.share(value);
            }
            self.profiles.share(&mut spec.profile);
        }
    }
}
