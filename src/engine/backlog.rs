use std::collections::BTreeSet;

use crate::model::{Attachment, Operation, Text};

/// The attachments that Kubernetes waits for, by operation and age.
#[derive(Default)]
pub struct Backlog([BTreeSet<(i64, Text)>; 2]);

impl Backlog {
    pub fn insert(&mut self, attachment: &Attachment) {
        self.0[attachment.operation() as usize].insert(key(attachment));
    }

    pub fn remove(&mut self, attachment: &Attachment) {
        self.0[attachment.operation() as usize].remove(&key(attachment));
    }

    pub fn of(&self, operation: Operation) -> (usize, Option<i64>) {
        let waiting = &self.0[operation as usize];
        (waiting.len(), waiting.first().map(|(requested_at, _)| *requested_at))
    }
}

fn key(attachment: &Attachment) -> (i64, Text) {
    (attachment.requested_at, attachment.meta.uid.clone())
}
