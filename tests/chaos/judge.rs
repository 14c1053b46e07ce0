//! Compares what the cluster asked and was told with what the driver did.

use std::collections::HashMap;
use std::time::Instant;

use testbed::{Call, Code, Driver};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Crime {
    /// A disk was published before or after its attachment, although no race was lost.
    LeakedDisk,
    /// A disk was unpublished while its attachment was not being deleted.
    DiskTaken,
    /// An attachment said `attached` although the driver had not said so, or did not have the disk.
    FalseAttached,
    /// A PV went away while it was attached.
    UnprotectedVolume,
    /// A process called although the last one to have acquired or renewed the Lease was another.
    SecondCaller,
}

/// A moment, and whether the driver had the disk on the node then.
#[derive(Clone, Copy, Debug)]
pub struct Look {
    pub at: Instant,
    pub published: bool,
}

/// How the API server took an attachment's DELETE.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deletion {
    /// It had no finalizer, or stayed until that was removed.
    Orderly,
    /// It gained its first finalizer during the request, and was removed all the same
    /// (<https://github.com/kubernetes/kubernetes/issues/77988>).
    LostRace,
    /// The reply was lost, so it may have been either.
    Unknown,
}

/// One attachment from creation to disappearance.
#[derive(Clone, Debug)]
pub struct Life {
    pub volume: String,
    pub node_id: String,
    /// Just before it was created.
    pub created: Look,
    /// When it was seen attached, unless it was deleted first.
    pub attached: Option<Look>,
    /// Just before it was deleted.
    pub doomed: Look,
    pub deletion: Deletion,
    pub gone: Look,
    pub outlived_its_pv: bool,
}

/// A write that made or kept a process the Lease's holder, at the time when it was on its way to the API server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Renewal {
    pub at: Instant,
    pub pid: u32,
}

/// Calls by volume and node ID. The request is whether it was a publish.
type Calls = HashMap<(String, String), Vec<Call<bool>>>;

pub struct Record {
    lives: Vec<Life>,
    calls: Calls,
    /// In order of time.
    renewals: Vec<Renewal>,
}

impl Record {
    pub fn gather(driver: &Driver, lives: Vec<Life>, mut renewals: Vec<Renewal>) -> Self {
        let mut calls = Calls::new();
        for Call { request, at, caller, outcome } in driver.publishes() {
            let call = Call { request: true, at, caller, outcome };
            calls.entry((request.volume_id, request.node_id)).or_default().push(call);
        }
        for Call { request, at, caller, outcome } in driver.unpublishes() {
            let call = Call { request: false, at, caller, outcome };
            calls.entry((request.volume_id, request.node_id)).or_default().push(call);
        }
        renewals.sort();
        Self { lives, calls, renewals }
    }

    /// Whether the driver was asked, during or after `life`, to publish and then to unpublish its disk.
    pub fn was_undone(&self, life: &Life) -> bool {
        let mut calls = self.calls_of(life).filter(|call| call.at > life.created.at);
        calls.any(|call| call.request) && calls.any(|call| !call.request)
    }

    /// The publishes, and then the unpublishes, of the same disk and node ID at any time.
    fn calls_of(&self, life: &Life) -> impl Iterator<Item = &Call<bool>> {
        self.calls.get(&(life.volume.clone(), life.node_id.clone())).into_iter().flatten()
    }

    /// Every violation, with its evidence.
    pub fn verdict(&self) -> Vec<(Crime, String)> {
        let mut crimes = Vec::new();
        for life in &self.lives {
            let calls: Vec<_> =
                self.calls_of(life).filter(|call| (life.created.at..life.gone.at).contains(&call.at)).collect();
            crimes.extend(crimes_of(life, &calls).map(|crime| (crime, format!("{life:?} {calls:?}"))));
        }
        for (disk, calls) in &self.calls {
            for call in calls {
                let renewal = self.renewals[..self.renewals.partition_point(|renewal| renewal.at < call.at)].last();
                if renewal.is_none_or(|renewal| Some(renewal.pid) != call.caller) {
                    crimes.push((Crime::SecondCaller, format!("{disk:?} {call:?} after {renewal:?}")));
                }
            }
        }
        crimes
    }
}

fn crimes_of(life: &Life, calls: &[&Call<bool>]) -> impl Iterator<Item = Crime> + use<> {
    let confirmed = |by| calls.iter().any(|call| call.request && call.outcome == Some(Code::Ok) && call.at < by);
    // Before its first publish, an unpublish may be the repeat of the last attachment's, and takes nothing.
    let was_published = |by| calls.iter().any(|call| call.request && call.at < by);
    let unpublished_early =
        calls.iter().any(|call| !call.request && call.at < life.doomed.at && was_published(call.at));
    let lost = life.attached.is_some_and(|look| look.published) && !life.doomed.published;
    let charges = [
        (Crime::LeakedDisk, life.created.published || life.gone.published && life.deletion == Deletion::Orderly),
        (Crime::DiskTaken, unpublished_early || lost),
        (Crime::FalseAttached, life.attached.is_some_and(|look| !look.published || !confirmed(look.at))),
        (Crime::UnprotectedVolume, life.outlived_its_pv),
    ];
    charges.into_iter().filter_map(|(crime, guilty)| guilty.then_some(crime))
}

/// These two leave the disk in place at every look, so only the calls show them.
#[test]
fn an_early_unpublish_and_an_unconfirmed_attach_are_found_from_the_calls() {
    let start = Instant::now();
    let at = |seconds| start + std::time::Duration::from_secs(seconds);
    let look = |seconds, published| Look { at: at(seconds), published };
    let life = Life {
        volume: "v".into(),
        node_id: "n".into(),
        created: look(0, false),
        attached: Some(look(2, true)),
        doomed: look(4, true),
        deletion: Deletion::Orderly,
        gone: look(6, false),
        outlived_its_pv: false,
    };
    let judge = |publish_outcome, unpublished| {
        let publish = Call { request: true, at: at(1), caller: None, outcome: Some(publish_outcome) };
        let unpublish = Call { request: false, at: at(unpublished), ..publish };
        crimes_of(&life, &[&publish, &unpublish]).collect::<Vec<_>>()
    };
    assert_eq!(judge(Code::Ok, 5), []);
    assert_eq!(judge(Code::Ok, 3), [Crime::DiskTaken]);
    assert_eq!(judge(Code::Internal, 5), [Crime::FalseAttached]);
}
