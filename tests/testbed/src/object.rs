//! One object in the API server: reading it, changing it and waiting for its states.

use std::sync::Mutex;

use anyhow::{Context, Result, ensure};
use http::{Method, StatusCode};
use serde_json::{Value, json};

use crate::{Api, eventually, lock, until};

/// A handle by name, so it also stands for a later object of that name.
#[derive(Clone)]
pub struct Object {
    pub(crate) api: Api,
    pub(crate) path: String,
}

impl Object {
    pub fn path(&self) -> &str {
        &self.path
    }

    pub fn name(&self) -> &str {
        self.path.rsplit_once('/').map_or(&self.path, |(_, name)| name)
    }

    /// The object, which must exist.
    pub async fn get(&self) -> Result<Value> {
        self.api.expect(Method::GET, &self.path, None).await
    }

    pub async fn get_opt(&self) -> Result<Option<Value>> {
        let (status, reply) = self.api.send(Method::GET, &self.path, None).await?;
        if status == StatusCode::NOT_FOUND {
            return Ok(None);
        }
        ensure!(status.is_success(), "GET {}: {status}", self.path);
        Ok(serde_json::from_slice(&reply)?)
    }

    pub async fn exists(&self) -> Result<bool> {
        Ok(self.get_opt().await?.is_some())
    }

    pub async fn status(&self) -> Result<Value> {
        Ok(self.get().await?["status"].take())
    }

    pub async fn finalizers(&self) -> Result<Vec<String>> {
        let finalizers: Option<_> = serde_json::from_value(self.get().await?["metadata"]["finalizers"].take())?;
        Ok(finalizers.unwrap_or_default())
    }

    pub async fn annotation(&self, key: &str) -> Result<Option<String>> {
        Ok(self.get().await?["metadata"]["annotations"][key].as_str().map(str::to_owned))
    }

    /// Applies a JSON merge patch.
    pub async fn patch(&self, patch: Value) -> Result<()> {
        self.api.expect(Method::PATCH, &self.path, Some(&patch)).await.map(drop)
    }

    /// Merges `status` into the object's status.
    pub async fn patch_status(&self, status: Value) -> Result<()> {
        self.api.object(format!("{}/status", self.path)).patch(json!({ "status": status })).await
    }

    /// Asks for deletion, with no grace period, since no kubelet is there to end a pod.
    pub async fn delete(&self) -> Result<()> {
        self.api.expect(Method::DELETE, &self.path, Some(&json!({ "gracePeriodSeconds": 0 }))).await.map(drop)
    }

    /// Deletes the object and waits until it is gone.
    pub async fn remove(&self) -> Result<()> {
        self.delete().await?;
        self.gone().await
    }

    /// Deletes the object and strips its finalizers, as an impatient operator does.
    pub async fn force_delete(&self) -> Result<()> {
        self.delete().await?;
        let strip = json!({ "metadata": { "finalizers": null } });
        let (status, _) = self.api.send(Method::PATCH, &self.path, Some(&strip)).await?;
        ensure!(status.is_success() || status == StatusCode::NOT_FOUND, "PATCH {}: {status}", self.path);
        Ok(())
    }

    /// Waits until the object exists and meets `condition`, and returns it.
    pub async fn wait(&self, what: &str, condition: impl Fn(&Value) -> bool) -> Result<Value> {
        let last = Mutex::new(Value::Null);
        let probe = async || {
            let object = self.get_opt().await?;
            *lock(&last) = object.clone().unwrap_or_default();
            Ok(object.filter(&condition))
        };
        let outcome = eventually(&format!("{} {what}", self.path), probe).await;
        outcome.with_context(|| format!("the last status was {}", lock(&last)["status"]))
    }

    /// Waits until this attachment is attached, and returns its status.
    pub async fn attached(&self) -> Result<Value> {
        Ok(self.wait("is attached", |object| object["status"]["attached"] == true).await?["status"].take())
    }

    /// Waits for this attachment's `attachError`, and returns its message.
    pub async fn attach_error(&self) -> Result<String> {
        self.error("attachError").await
    }

    /// Waits for this attachment's `detachError`, and returns its message.
    pub async fn detach_error(&self) -> Result<String> {
        self.error("detachError").await
    }

    pub async fn gone(&self) -> Result<()> {
        until(&format!("{} is gone", self.path), async || Ok(!self.exists().await?)).await
    }

    async fn error(&self, field: &str) -> Result<String> {
        let object = self.wait(&format!("has a {field}"), |object| object["status"][field].is_object()).await?;
        Ok(object["status"][field]["message"].as_str().unwrap_or_default().to_owned())
    }
}
