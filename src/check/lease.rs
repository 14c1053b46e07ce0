//! Whether we would compete for the Lease that the live attacher holds.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;

use super::{Kind, Report, Severity};
use crate::{
    config::{self, Config},
    election::lease::{duration, holder},
    k8s::{ApiError, Inspector},
    model::{Driver, names},
};

/// The holder's clock dates a renewal, and may be behind ours.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_secs(60);

const OTHER_LEASE: Kind = Kind {
    reason: "OtherLease",
    severity: Severity::Blocker,
    message: "The live attacher seems to hold a Lease that this one would not compete for, so both would lead",
    next: Some("Give its --leader-election and --leader-election-namespace, or stop it before you start this one."),
};
const UNREAD: Kind = Kind {
    reason: "LeaseUnread",
    severity: Severity::Failed,
    message: "The Lease could not be read",
    next: Some("Remove the cause, and check again."),
};
const NOT_HELD: Kind = Kind {
    reason: "LeaseNotHeld",
    severity: Severity::Warning,
    message: "Nobody holds the Lease",
    next: Some("If an attacher is running, find out which Lease it holds: kubectl get leases --all-namespaces"),
};
const NO_ELECTION: Kind = Kind {
    reason: "NoLeaderElection",
    severity: Severity::Warning,
    message: "Leader election is off, so old and new pods would both work during a rolling update",
    next: Some("Stop the old pod before the new one starts, as a StatefulSet or the strategy Recreate does."),
};
const NOT_SEARCHED: Kind = Kind {
    reason: "LeasesNotSearched",
    severity: Severity::Skipped,
    message: "It is not checked whether the live attacher holds another Lease",
    next: Some("Look for one: kubectl get leases --all-namespaces"),
};
const SHARED: Kind = Kind {
    reason: "LeaseShared",
    severity: Severity::Passed,
    message: "This attacher would wait for the Lease that is held now",
    next: None,
};

pub async fn check(api: &Inspector, config: &Config, driver: &Driver, report: &mut Report) {
    let election = config.leader_election.as_ref();
    let namespace = election.map_or_else(config::pod_namespace, |election| election.namespace.clone());
    let name = names::lease(&driver.name);
    let own_name = format!("Lease {namespace}/{name}");
    let now = Timestamp::now();

    let own = match api.lease(&namespace, &name).await {
        Ok(own) => own,
        Err(error) if election.is_none() && error.is_forbidden() => None,
        Err(error) => return report.add(&UNREAD, own_name, error),
    };
    let own_holder = own.as_ref().and_then(|lease| live_holder(lease, now));
    match (election, own_holder) {
        (Some(_), Some(holder)) => report.add(&SHARED, own_name, format!("held by {holder}")),
        (Some(_), None) => report.add(&NOT_HELD, own_name, ""),
        (None, Some(holder)) => report.add(&OTHER_LEASE, own_name, format!("held by {holder}")),
        (None, None) => report.add(&NO_ELECTION, "--leader-election", ""),
    }

    let (leases, refusal) = visible_leases(api, &namespace).await;
    if let Some(error) = refusal.filter(|_| own_holder.is_none()) {
        report.add(&NOT_SEARCHED, "Leases", error);
    }
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    for lease in &leases {
        let Some(holder) = live_holder(lease, now) else { continue };
        let (its_namespace, its_name) = (lease.namespace().unwrap_or_default(), lease.name_any());
        let is_elsewhere = its_name == name && its_namespace != namespace;
        let is_renamed = own_holder.is_none() && seems_renamed(&its_name, holder, &driver.name, &host);
        if is_elsewhere || is_renamed {
            report.add(&OTHER_LEASE, format!("Lease {its_namespace}/{its_name}"), format!("held by {holder}"));
        }
    }
}

/// With the reason, if they are not all. Most attachers may list only those of their own namespace.
async fn visible_leases(api: &Inspector, namespace: &str) -> (Vec<Lease>, Option<ApiError>) {
    match api.list_leases(None).await {
        Ok(all) => (all, None),
        Err(error) => (api.list_leases(Some(namespace)).await.unwrap_or_default(), Some(error)),
    }
}

fn live_holder(lease: &Lease, now: Timestamp) -> Option<&str> {
    let renewed = lease.spec.as_ref()?.renew_time.as_ref()?.0;
    let lifetime = SignedDuration::try_from(duration(lease)).ok()?.saturating_add(CLOCK_SKEW);
    holder(lease).filter(|_| now.duration_since(renewed) < lifetime)
}

/// Whether a fork of the attacher seems to use the Lease `name` for `driver`. One of the usual form is another driver's.
fn seems_renamed(name: &str, holder: &str, driver: &str, host: &str) -> bool {
    let is_usual = name.starts_with(names::LEASE_PREFIX);
    let names_driver = names::sanitise(name).contains(&names::sanitise(driver).to_lowercase());
    let is_held_here = names::sanitise(holder) == names::sanitise(host);
    name.contains("attacher") && !is_usual && (names_driver || is_held_here)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_attachers_lease_for_this_driver_or_pod_seems_renamed() {
        for (name, holder, expected) in [
            ("attacher-rbd.csi.test", "other", true),
            ("vendor-attacher", "pod-0", true),
            ("vendor-attacher", "other", false),
            ("external-attacher-leader-second-rbd-csi-test", "pod-0", false),
            ("external-resizer-rbd-csi-test", "pod-0", false),
        ] {
            assert_eq!(seems_renamed(name, holder, "rbd.csi.test", "pod-0"), expected, "{name}");
        }
    }
}
