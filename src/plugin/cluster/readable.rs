//! What it takes to read a kind of object, and the accessors that its conversion needs.

use std::fmt::Debug;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use kube::Resource;
use serde::de::DeserializeOwned;

use super::client::ResourceScope;
use crate::{model::Text, plugin::snapshot::SnapshotItem};

pub trait Readable: SnapshotItem + PartialEq {
    type Object: Resource<DynamicType = (), Scope: ResourceScope> + Clone + Debug + DeserializeOwned + Send + 'static;

    /// A page is in memory whole, both as text and decoded.
    const PAGE_SIZE: u32 = 1000;

    /// The object and its key.
    fn convert(object: Self::Object) -> (Text, Self);

    /// As much of it as a watch needs, if anything. Changes to the rest then wake nobody.
    fn watched(self) -> Option<Self> {
        Some(self)
    }
}

pub fn key(metadata: &ObjectMeta) -> Text {
    match &metadata.namespace {
        Some(namespace) => format!("{namespace}/{}", text(&metadata.name)).into(),
        None => text(&metadata.name),
    }
}

pub fn annotation<'a>(metadata: &'a ObjectMeta, key: &str) -> Option<&'a String> {
    metadata.annotations.as_ref()?.get(key)
}

pub fn text(field: &Option<String>) -> Text {
    field.as_deref().unwrap_or_default().into()
}

pub fn non_empty(field: &Option<String>) -> Option<Text> {
    field.as_deref().filter(|text| !text.is_empty()).map(Text::from)
}

pub fn seconds(time: &Option<Time>) -> i64 {
    time.as_ref().map_or(0, |time| time.0.as_second())
}
