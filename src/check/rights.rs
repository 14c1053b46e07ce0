//! Whether the account may do all that the attacher does.

use futures::{StreamExt, TryStreamExt, stream};

use super::{Kind, PARALLEL_REQUESTS, Report, Severity};
use crate::{
    config::Config,
    k8s::{Access, ApiError, Inspector},
    model::{Driver, names},
};

const STORAGE: &str = "storage.k8s.io";
const RULES: [(&str, &str, &[&str]); 4] = [
    (STORAGE, "volumeattachments", &["get", "list", "watch", "patch"]),
    (STORAGE, "volumeattachments/status", &["patch"]),
    (STORAGE, "csinodes", &["get", "list", "watch"]),
    ("", "persistentvolumes", &["get", "list", "watch", "patch"]),
];

const MISSING: Kind = Kind {
    reason: "RightMissing",
    severity: Severity::Blocker,
    message: "This account lacks rights that the attacher needs",
    next: Some("Add them to the account's roles. deploy/rbac has the rules."),
};
const NO_EVENTS: Kind = Kind {
    reason: "EventsForbidden",
    severity: Severity::Warning,
    message: "Failures will not show as Events, for lack of these rights",
    next: Some("Add them to the account's ClusterRole, if you want Events."),
};
const NO_LEASE_WATCH: Kind = Kind {
    reason: "LeaseWatchForbidden",
    severity: Severity::Warning,
    message: "A standby will take up to a retry period longer to take over, for lack of this right",
    next: Some("Add it to the account's Role."),
};
const GRANTED: Kind = Kind {
    reason: "RightsGranted",
    severity: Severity::Passed,
    message: "This account has the rights that the attacher needs",
    next: None,
};

pub enum Rights {
    Enough,
    TooFew,
}

/// Without the driver, the Lease's name is not known.
pub async fn check(
    api: &Inspector,
    config: &Config,
    driver: Option<&Driver>,
    report: &mut Report,
) -> Result<Rights, ApiError> {
    let wanted = wanted(config, driver);
    let reviews = stream::iter(&wanted).map(|(access, _)| api.is_allowed(access));
    let answers: Vec<bool> = reviews.buffered(PARALLEL_REQUESTS).try_collect().await?;

    let mut granted = 0;
    for ((access, if_denied), is_allowed) in wanted.into_iter().zip(answers) {
        if is_allowed { granted += 1 } else { report.add(if_denied, access, "") }
    }
    if report.has(&MISSING) {
        return Ok(Rights::TooFew);
    }
    if driver.is_some() {
        report.add(&GRANTED, format!("{granted} verbs"), "");
    }
    Ok(Rights::Enough)
}

/// Each with the finding that its lack is.
fn wanted(config: &Config, driver: Option<&Driver>) -> Vec<(Access, &'static Kind)> {
    let everywhere = |group, resource, verb| Access { verb, group, resource, namespace: None, name: None };
    let mut wanted = Vec::new();
    for (group, resource, verbs) in RULES {
        wanted.extend(verbs.iter().map(|verb| (everywhere(group, resource, verb), &MISSING)));
    }
    wanted.extend(["create", "patch"].map(|verb| (everywhere("", "events", verb), &NO_EVENTS)));

    let Some((election, driver)) = config.leader_election.as_ref().zip(driver) else { return wanted };
    for (verb, if_denied) in [("get", &MISSING), ("create", &MISSING), ("update", &MISSING), ("watch", &NO_LEASE_WATCH)]
    {
        // A rule may name the Lease, but RBAC judges a creation without the name.
        let name = (verb != "create").then(|| names::lease(&driver.name));
        let namespace = Some(election.namespace.clone());
        wanted.push((Access { name, namespace, ..everywhere("coordination.k8s.io", "leases", verb) }, if_denied));
    }
    wanted
}
