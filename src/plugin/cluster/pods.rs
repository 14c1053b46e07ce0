//! Whole pods, their ephemeral containers and their logs, for `preflight`.

use k8s_openapi::api::{
    coordination::v1::Lease,
    core::v1::{EphemeralContainer, Pod},
};
use kube::{
    ResourceExt,
    api::{ListParams, LogParams, Patch, PatchParams},
};
use serde_json::json;

use super::{client::ApiError, convert_pod::component, reads::Cluster};
use crate::{
    election::lease::holder,
    k8s::{self, Access},
    plugin::{cli::DryRun, objects::Role},
};

const PAGE_SIZE: u32 = 500;

/// A pod that runs an attacher.
pub struct AttacherPod {
    pub pod: Pod,
    /// Whether its names and settings suggest the driver that is looked for.
    pub names_driver: bool,
}

impl Cluster {
    pub async fn is_allowed(&self, access: &Access) -> Result<bool, k8s::ApiError> {
        k8s::Inspector::new(self.client.clone()).is_allowed(access).await
    }

    /// The namespace and holder of the Lease of this name that was renewed last.
    pub async fn find_held_lease(
        &self,
        namespace: Option<&str>,
        name: &str,
    ) -> Result<Option<(String, String)>, ApiError> {
        let named = ListParams::default().fields(&format!("metadata.name={name}"));
        let leases = self.api::<Lease>(namespace).list(&named).await;
        let leases = leases.map_err(|error| ApiError::new("list leases", error))?;
        let latest = leases.iter().max_by_key(|lease| Some(lease.spec.as_ref()?.renew_time.as_ref()?.0));
        Ok(latest.and_then(|lease| Some((lease.namespace()?, holder(lease)?.to_owned()))))
    }

    pub async fn attacher_pods(&self, namespace: Option<&str>, driver: &str) -> Result<Vec<AttacherPod>, ApiError> {
        let mut params = ListParams::default().limit(PAGE_SIZE);
        let mut found = Vec::new();
        loop {
            let page = self.api::<Pod>(namespace).list(&params).await;
            let page = page.map_err(|error| ApiError::new("list pods", error))?;
            for pod in page.items {
                let component = pod.spec.as_ref().and_then(|spec| component(&pod.metadata, spec));
                if let Some(component) = component.filter(|it| it.roles.contains(&Role::Attacher)) {
                    found.push(AttacherPod { names_driver: component.is(Role::Attacher, driver), pod });
                }
            }
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(found);
            }
        }
    }

    pub async fn whole_pod(&self, namespace: &str, name: &str) -> Result<Pod, ApiError> {
        let pod = self.api::<Pod>(Some(namespace)).get(name).await;
        pod.map_err(|error| ApiError::new(format!("get pods {namespace}/{name}"), error))
    }

    pub async fn add_ephemeral_container(
        &self,
        pod: &Pod,
        container: &EphemeralContainer,
        dry_run: DryRun,
    ) -> Result<(), ApiError> {
        // The UID keeps it out of a successor with the same name, whose attacher may have other settings.
        let patch = json!({"metadata": {"uid": pod.uid()}, "spec": {"ephemeralContainers": [container]}});
        let params = PatchParams { dry_run: dry_run != DryRun::None, ..PatchParams::default() };
        let (api, name) = (self.api::<Pod>(pod.metadata.namespace.as_deref()), pod.name_any());
        let patched = api.patch_ephemeral_containers(&name, &params, &Patch::Strategic(patch)).await;
        patched.map(drop).map_err(|error| ApiError::new(format!("patch pods/ephemeralcontainers {name}"), error))
    }

    /// All of it so far.
    pub async fn log(&self, pod: &Pod, container: &str) -> Result<String, ApiError> {
        let params = LogParams { container: Some(container.into()), ..LogParams::default() };
        let (api, name) = (self.api::<Pod>(pod.metadata.namespace.as_deref()), pod.name_any());
        api.logs(&name, &params).await.map_err(|error| ApiError::new(format!("get pods/log {name}"), error))
    }
}
