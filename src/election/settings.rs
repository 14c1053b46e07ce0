use std::{collections::BTreeMap, time::Duration};

/// The Lease to compete for, and the pace.
#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) namespace: String,
    pub(crate) lease_name: String,
    pub(crate) identity: String,
    pub(crate) lease_duration: Duration,
    pub(crate) renew_deadline: Duration,
    pub(crate) retry_period: Duration,
    pub(crate) labels: BTreeMap<String, String>,
}

impl Settings {
    /// The duration that others must wait. It is rounded up, and exceeds the renew deadline by a second or more, because
    /// client-go compares records in whole seconds and so overlooks a renewal in the same second as the one before.
    pub(super) fn advertised_seconds(&self) -> i32 {
        let duration = self.lease_duration.max(self.renew_deadline + Duration::from_secs(1));
        duration.as_nanos().div_ceil(1_000_000_000).try_into().unwrap_or(i32::MAX)
    }
}
