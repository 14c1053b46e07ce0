use super::foreign;
use crate::model::{Attachment, Driver, fingerprint};

/// Stands for what the cache keeps of a set of attachments, in any order. It lets a list be compared with the cache
/// without being kept.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Digest(u64);

impl Digest {
    pub fn add(&mut self, attachment: &Attachment, driver: &Driver) {
        if attachment.attacher == driver.name {
            self.mix(fingerprint(&attachment.meta));
        } else if let Some(entry) = foreign::entry(attachment) {
            self.add_foreign(entry);
        }
    }

    pub(super) fn add_foreign(&mut self, entry: foreign::Entry) {
        self.mix(fingerprint(&entry));
    }

    fn mix(&mut self, fingerprint: u64) {
        self.0 = self.0.wrapping_add(fingerprint);
    }
}
