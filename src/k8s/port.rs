//! All that the controller asks of the API server, in the terms of the model.

use futures::stream::LocalBoxStream;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::runtime::watcher;

use super::error::ApiError;
use crate::model::{Attachment, Change, Driver, Meta, Node, SecretRef, Secrets, Text, Volume, VolumeChange};

pub trait ApiServer {
    fn watch_attachments(&self, first: Freshness) -> Watch<Attachment>;
    fn watch_volumes(&self, first: Freshness) -> Watch<Volume>;
    fn watch_nodes(&self, driver: &Driver, first: Freshness) -> Watch<Node>;

    /// No write so far has given an object of `resource` a higher version.
    async fn latest_version(&self, resource: Resource) -> Result<u64, ApiError>;
    async fn attachment(&self, name: &str) -> Result<Option<Attachment>, ApiError>;
    async fn volume(&self, name: &str) -> Result<Option<Volume>, ApiError>;
    async fn node(&self, driver: &Driver, name: &str) -> Result<Option<Node>, ApiError>;
    /// The inner error says why the Secret is of no use.
    async fn secret(&self, secret: &SecretRef) -> Result<Result<Secrets, String>, ApiError>;

    async fn patch_attachment(
        &self,
        driver: &Driver,
        meta: &Meta,
        change: &Change,
    ) -> Result<Write<Attachment>, ApiError>;
    async fn patch_volume(
        &self,
        driver: &Driver,
        meta: &Meta,
        change: &VolumeChange,
    ) -> Result<Write<Volume>, ApiError>;

    /// Records an Event in the background, or drops it.
    fn warn(&self, warning: Warning);
}

/// What is watched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource {
    Attachments,
    Volumes,
    Nodes,
}

impl Resource {
    pub const ALL: [Self; 3] = [Self::Attachments, Self::Volumes, Self::Nodes];

    pub fn plural(self) -> &'static str {
        match self {
            Self::Attachments => "volumeattachments",
            Self::Volumes => "persistentvolumes",
            Self::Nodes => "csinodes",
        }
    }
}

/// Of the lists of a watch until one has succeeded. Every later one is consistent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Freshness {
    /// From the API server's cache: fast, but of any age.
    Cached,
    Consistent,
}

/// Works only while it is polled, loses nothing when a poll is cancelled, and never ends.
pub type Watch<T> = LocalBoxStream<'static, WatchEvent<T>>;

#[derive(Debug)]
pub enum WatchEvent<T> {
    /// `Init` comes before its list is asked for, and again if that list fails.
    Changed(watcher::Event<T>),
    /// A list has ended, or a watch is established or resumed.
    Succeeded,
    /// The watch tries again by itself, with backoff.
    Failed(ApiError),
}

/// How a conditional write ended.
pub enum Write<T> {
    Done(T),
    /// The object had changed, and nothing was written. This is what has its name now.
    Outdated(Option<T>),
}

impl<T> Write<T> {
    pub fn current(self) -> Option<T> {
        match self {
            Self::Done(object) => Some(object),
            Self::Outdated(object) => object,
        }
    }
}

/// An Event of the type `Warning`.
#[derive(Clone, Debug)]
pub struct Warning {
    pub object: ObjectReference,
    /// The PersistentVolume whose claim gets the Event too, since that is what an application's owner can see.
    pub volume: Option<Text>,
    pub reason: &'static str,
    pub message: String,
}
