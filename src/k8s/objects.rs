//! The reads and writes of an attacher, in the terms of the model.

use http::StatusCode;

use super::{
    Api, ApiError,
    api::Request,
    convert,
    patch::{self, Patch},
    wire::{self, Resource},
};
use crate::model::{Attachment, Change, Driver, Meta, SecretRef, Secrets, Sensitive, Volume};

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

impl Api {
    pub async fn attachment(&self, name: &str) -> Result<Option<Attachment>, ApiError> {
        Ok(self.get(None, name).await?.map(convert::attachment))
    }

    pub async fn volume(&self, name: &str) -> Result<Option<Volume>, ApiError> {
        Ok(self.get(None, name).await?.map(convert::volume))
    }

    /// The inner error says why the Secret is of no use.
    pub async fn secret(&self, secret: &SecretRef) -> Result<Result<Secrets, String>, ApiError> {
        let Some(found) = self.get::<wire::Secret>(Some(&secret.namespace), &secret.name).await? else {
            return Ok(Err(format!("Secret \"{secret}\" not found")));
        };
        let entries = found.data.iter().map(|wire::Pair { key, value }| {
            let key = wire::text(key).to_string();
            match str::from_utf8(value) {
                Ok(value) => Ok((key, value.to_owned())),
                Err(_) => Err(format!("the value of {key:?} in Secret \"{secret}\" is not UTF-8, which CSI requires")),
            }
        });
        Ok(entries.collect::<Result<_, _>>().map(Sensitive))
    }

    pub async fn change(&self, driver: &Driver, meta: &Meta, change: &Change) -> Result<Write<Attachment>, ApiError> {
        self.write(meta, patch::attachment(meta, &driver.finalizer, change), convert::attachment).await
    }

    pub async fn hold_volume(&self, driver: &Driver, meta: &Meta) -> Result<Write<Volume>, ApiError> {
        self.write(meta, patch::hold_volume(meta, &driver.finalizer), convert::volume).await
    }

    pub async fn release_volume(&self, driver: &Driver, meta: &Meta) -> Result<Write<Volume>, ApiError> {
        self.write(meta, patch::release_volume(meta, &driver.finalizer), convert::volume).await
    }

    async fn write<R: Resource, T>(
        &self,
        meta: &Meta,
        patch: Patch,
        convert: fn(R) -> T,
    ) -> Result<Write<T>, ApiError> {
        let Some(request) = Request::get::<R>(None, &meta.name) else { return Ok(Write::Outdated(None)) };
        let error = match self.fetch(&request.into_patch(patch)).await {
            Ok(written) => return Ok(Write::Done(convert(written))),
            Err(error) if error.is_not_found() => return Ok(Write::Outdated(None)),
            Err(error) => error,
        };
        // A failed precondition and a bad patch can get the same code. Only the object tells them apart.
        if matches!(error.code(), Some(StatusCode::CONFLICT | StatusCode::UNPROCESSABLE_ENTITY)) {
            let current = self.get::<R>(None, &meta.name).await?;
            if current.as_ref().map(R::version) != Some(meta.version) {
                return Ok(Write::Outdated(current.map(convert)));
            }
        }
        Err(error)
    }
}
