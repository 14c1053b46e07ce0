//! Gets and lists. A list is converted page by page, so that no more than a page is ever held whole.

use anyhow::{Context, Result, anyhow};
use http::StatusCode;
use k8s_openapi::{ByteString, api::core::v1};
use kube::{
    Api, Resource,
    api::{ListParams, ObjectList},
    core::DeserializeGuard,
};

use super::{
    client::{ApiError, ResourceScope, is_name},
    readable::{Readable, key},
};
use crate::{
    model::{SecretRef, Secrets, Sensitive},
    plugin::{
        snapshot::{Query, Scope, Table, split},
        terminal,
    },
};

/// The API server, as one user sees it.
pub struct Cluster {
    pub(super) client: kube::Client,
    pub(super) skips_undecodable: bool,
}

impl Cluster {
    /// From `-n`, or else from the context.
    pub fn namespace(&self) -> &str {
        self.client.default_namespace()
    }

    pub(super) fn api<K: Resource<DynamicType = (), Scope: ResourceScope>>(&self, namespace: Option<&str>) -> Api<K> {
        K::Scope::api(self.client.clone(), namespace)
    }

    pub(super) async fn read<T: Readable>(&self, query: &Query) -> Result<Table<T>, ApiError> {
        let Scope::One(key) = &query.scope else { return self.list(query).await };
        let (namespace, name) = split(key);
        if !key.splitn(2, '/').all(is_name) {
            return Ok(Table::new());
        }
        match self.api::<T::Object>(Some(namespace)).get(name).await.map_err(|error| ApiError::new(query, error)) {
            Err(error) if error.is_not_found() => Ok(Table::new()),
            found => Ok([T::convert(found?)].into()),
        }
    }

    async fn list<T: Readable>(&self, query: &Query) -> Result<Table<T>, ApiError> {
        if !query.scope.namespace().is_none_or(is_name) {
            return Ok(Table::new());
        }
        let mut page = ListParams { field_selector: field_selector(&query.scope), ..ListParams::default() };
        page.limit = Some(T::PAGE_SIZE);
        let mut found = Table::new();
        loop {
            match self.page::<T>(query.scope.namespace(), &page).await.map_err(|error| ApiError::new(query, error)) {
                // The continue token has expired.
                Err(error) if error.is(StatusCode::GONE) && page.continue_token.take().is_some() => found.clear(),
                Err(error) => return Err(error),
                Ok(list) => {
                    found.extend(list.items.into_iter().map(T::convert));
                    page.continue_token = list.metadata.continue_.filter(|token| !token.is_empty());
                    if page.continue_token.is_none() {
                        return Ok(found);
                    }
                }
            }
        }
    }

    /// Decoding objects one by one is much slower, so only a page that needs it is fetched again for that.
    async fn page<T: Readable>(
        &self,
        namespace: Option<&str>,
        page: &ListParams,
    ) -> kube::Result<ObjectList<T::Object>> {
        match self.api(namespace).list(page).await {
            Err(kube::Error::SerdeError(_)) => {}
            decoded => return decoded,
        }
        let ObjectList { types, metadata, items } =
            self.api::<DeserializeGuard<T::Object>>(namespace).list(page).await?;
        let items = items.into_iter().filter_map(|it| decoded::<T>(it, self.skips_undecodable).transpose());
        Ok(ObjectList { types, metadata, items: items.collect::<kube::Result<_>>()? })
    }

    /// The values, which only `mount` needs.
    pub async fn secret(&self, secret: &SecretRef) -> Result<Secrets> {
        let (SecretRef { namespace, name }, missing) = (secret, || anyhow!("Secret \"{secret}\" not found"));
        if !is_name(namespace) || !is_name(name) {
            return Err(missing());
        }
        let found = Api::<v1::Secret>::namespaced(self.client.clone(), namespace).get(name).await;
        let data = match found.map_err(|error| ApiError::new(format!("get secrets {secret}"), error)) {
            Err(error) if error.is_not_found() => return Err(missing()),
            found => found?.data.unwrap_or_default(),
        };
        let entries = data.into_iter().map(|(key, ByteString(value))| {
            let binary = || format!("the value of {key:?} in Secret \"{secret}\" is not UTF-8, which CSI requires");
            String::from_utf8(value).ok().with_context(binary).map(|value| (key, value))
        });
        entries.collect::<Result<_>>().map(Sensitive)
    }
}

pub(super) fn decoded<T: Readable>(object: DeserializeGuard<T::Object>, skip: bool) -> kube::Result<Option<T::Object>> {
    let invalid = match object.0 {
        Ok(object) => return Ok(Some(object)),
        Err(invalid) => invalid,
    };
    let complaint =
        format!("{} {} cannot be decoded: {:.200}", T::Object::kind(&()), key(&invalid.metadata), invalid.error);
    if !skip {
        return Err(kube::Error::Service(complaint.into()));
    }
    terminal::warn(format!("{complaint}; it is left out"));
    Ok(None)
}

pub(super) fn field_selector(scope: &Scope) -> Option<String> {
    let (field, value) = match scope {
        Scope::All | Scope::InNamespace(_) => return None,
        Scope::About(key) => ("involvedObject.name", split(key).1),
        Scope::One(name) | Scope::Named(name) => ("metadata.name", &**name),
        Scope::OnNode { node, .. } => ("spec.nodeName", &**node),
    };
    Some(format!("{field}={}", value.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=")))
}
