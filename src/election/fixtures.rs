use super::{
    Settings,
    machine::{Intent, Priority},
};
pub(super) use crate::sim::{SECOND, Store};

pub(super) const COMPETE: Intent = Intent::Compete(Priority::Normal);
pub(super) const COMPETE_LAST: Intent = Intent::Compete(Priority::Last);

pub(super) fn settings(identity: &str) -> Settings {
    Settings {
        namespace: "default".into(),
        lease_name: "lease".into(),
        identity: identity.into(),
        lease_duration: 15 * SECOND,
        renew_deadline: 10 * SECOND,
        retry_period: 5 * SECOND,
        labels: [("role".into(), "leader".into())].into(),
    }
}
