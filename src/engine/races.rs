//! News that arrives while a request is in flight.

use std::time::Duration;

use super::{rig::Rig, *};
use crate::model::Change;

#[test]
fn a_wake_up_skips_one_backoff_only() {
    let mut rig = Rig::leading(10);
    rig.hangs = |task| task.request.is_call();
    rig.fault = |task| (task.request == Request::Write(Change::Release)).then(|| Outcome::Rejected("denied".into()));
    rig.detach_one("v", "n");
    rig.touch_node("n");
    rig.end_hung(None);
    rig.pass(Duration::from_secs(1));
    assert_eq!(rig.notices.len(), 2);
}
