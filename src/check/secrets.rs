//! Whether each Secret that a call would need can be read.

use std::collections::BTreeMap;

use futures::{StreamExt, stream};

use super::{Kind, PARALLEL_REQUESTS, Progress, Report, Severity, Snapshot};
use crate::{k8s::Inspector, model::SecretRef, reconcile::Target};

const FORBIDDEN: Kind = Kind {
    reason: "SecretForbidden",
    severity: Severity::Blocker,
    message: "This account may not read Secrets that volumes name",
    next: Some("Allow it to get them. deploy/rbac/secrets has the rule."),
};
const UNREAD: Kind = Kind {
    reason: "SecretUnread",
    severity: Severity::Failed,
    message: "A Secret could not be read, and no further ones were tried",
    next: Some("Remove the cause, and check again."),
};
const UNUSABLE: Kind = Kind {
    reason: "SecretUnusable",
    severity: Severity::Warning,
    message: "No attacher can attach or detach the volumes that name these Secrets",
    next: Some("Create or correct them."),
};
const READABLE: Kind = Kind {
    reason: "SecretsReadable",
    severity: Severity::Passed,
    message: "Every Secret that a volume names can be read",
    next: None,
};

pub async fn check(api: &Inspector, snapshot: &Snapshot, progress: &Progress, report: &mut Report) {
    progress.begin("Secrets");
    let named = named_secrets(snapshot);
    let reads = stream::iter(named.values()).map(async |named| (named, api.fault_of_secret(&named.0).await));
    let mut reads = reads.buffered(PARALLEL_REQUESTS);
    let mut readable = 0;
    while let Some(((secret, user), result)) = reads.next().await {
        progress.count_one();
        let name = format!("Secret {secret}");
        match result {
            Ok(None) => readable += 1,
            Ok(Some(fault)) => report.add(&UNUSABLE, name, format!("named by {user}; {fault}")),
            Err(error) if error.is_forbidden() => report.add(&FORBIDDEN, name, format!("named by {user}")),
            Err(error) => return report.add(&UNREAD, name, error),
        }
    }
    if readable > 0 && readable == named.len() {
        report.add(&READABLE, "Secrets", readable);
    }
}

/// By its name, each Secret with one object that names it.
fn named_secrets(snapshot: &Snapshot) -> BTreeMap<String, (SecretRef, String)> {
    let (driver, view) = (&snapshot.driver, snapshot.view());
    let mut named = BTreeMap::new();
    if !driver.can.publish {
        return named;
    }
    let mut add = |secret: Option<&SecretRef>, kind: &str, name: &str| {
        if let Some(secret) = secret {
            named.entry(secret.to_string()).or_insert_with(|| (secret.clone(), format!("{kind} {name}")));
        }
    };
    for volume in snapshot.cache.volumes(|volume| volume.is_attached_by(&driver.name)) {
        let secret = volume.spec.as_ref().ok().and_then(|spec| spec.profile.publish_secret.as_deref());
        add(secret, "PersistentVolume", &volume.meta.name);
    }
    // An inline volume, or the record of one whose PersistentVolume is gone.
    for attachment in snapshot.cache.attachments() {
        let target = Target::of(&attachment, view.volume_of(&attachment).as_deref());
        add(target.and_then(|target| target.secret).as_deref(), "VolumeAttachment", &attachment.meta.name);
    }
    named
}
