//! A connection to a driver that can only ask questions.

use std::{path::Path, time::Duration};

use anyhow::{Context, ensure};

use super::{Client, Connection};
use crate::model::{CallError, Driver};

/// It keeps its client to itself, so its holder can neither publish nor unpublish.
pub struct Inspector(Client);

impl Inspector {
    /// `timeout` applies to each call.
    pub async fn connect(socket: &Path, timeout: Duration) -> anyhow::Result<(Self, Driver)> {
        let client = Client::connect(socket, timeout).await.context("cannot connect")?;
        ensure!(client.is_ready().await.context("Probe failed")?, "Probe says that it is not ready");
        let driver = client.describe(&client.name().await?).await?;
        Ok((Self(client), driver))
    }

    /// As [`Connection::list_page`].
    pub async fn list_page(
        &self,
        max_entries: i32,
        token: String,
        see: impl FnMut(&str, &[String]),
    ) -> Result<String, CallError> {
        self.0.list_page(max_entries, token, see).await
    }
}
