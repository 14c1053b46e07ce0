//! Keeps what a mount has told the driver out of its errors. Any later call may echo any of it.

use std::sync::Arc;

use anyhow::{Error, Result, ensure};
use tokio::time::timeout;

use super::{API_PATIENCE, record::Record};
use crate::{
    model::{CallError, Profile, SecretRef, Secrets, Sensitive},
    plugin::{cluster::Cluster, decide::guard},
    reconcile::message,
};

/// The calls whose secrets are needed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Calls {
    Publish,
    StageAndPublish,
}

pub struct Credentials {
    pub stage: Secrets,
    pub publish: Secrets,
    profile: Arc<Profile>,
}

impl Credentials {
    pub async fn read(cluster: &Cluster, profile: Arc<Profile>, calls: Calls) -> Result<Self> {
        let stage =
            secrets(cluster, profile.node_stage_secret.as_deref().filter(|_| calls == Calls::StageAndPublish)).await?;
        Ok(Self { stage, publish: secrets(cluster, profile.node_publish_secret.as_deref()).await?, profile })
    }

    pub fn are_present(&self) -> bool {
        let has_settings = self.profile.mount_options.0.iter().any(|option| option.contains('='));
        has_settings || !self.stage.0.is_empty() || !self.publish.0.is_empty()
    }

    pub fn scrub(&self, mut error: Error) -> Error {
        if let Some(call) = error.downcast_mut::<CallError>() {
            // The two secrets may have keys in common.
            let values = self.stage.0.values().chain(self.publish.0.values());
            let both = Sensitive(values.map(|value| (value.clone(), value.clone())).collect());
            *call = message::scrubbed(call, &both, &self.profile.mount_options.0);
        }
        error
    }
}

/// For the mount of an earlier command. Its record has no credentials, so they are read again.
pub async fn scrub_later(cluster: Option<&Cluster>, record: &Record, mut error: Error) -> Error {
    let Some(call) = error.downcast_mut::<CallError>().filter(|call| record.has_credentials && call.from_driver) else {
        return error;
    };
    if let Some(cluster) = cluster
        && let Ok(Ok(credentials)) = timeout(API_PATIENCE, read_again(cluster, record)).await
    {
        return credentials.scrub(error);
    }
    call.description = "[withheld, as it may echo secrets that cannot be read now; see the driver's log]".into();
    error
}

async fn read_again(cluster: &Cluster, record: &Record) -> Result<Credentials> {
    let spec = cluster.decide(|snapshot| Ok(guard::csi_volume(snapshot, &record.volume)?.1.clone())).await?;
    ensure!(spec.handle == record.volume_handle, "PersistentVolume {} has been replaced", record.volume);
    Credentials::read(cluster, spec.profile, record.staging.as_ref().map_or(Calls::Publish, |_| Calls::StageAndPublish))
        .await
}

async fn secrets(cluster: &Cluster, secret: Option<&SecretRef>) -> Result<Secrets> {
    let Some(secret) = secret else { return Ok(Secrets::default()) };
    cluster.secret(secret).await
}
