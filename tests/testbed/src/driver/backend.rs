//! The example driver's storage and its record of calls: the truth that tests judge an attacher by.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tonic::transport::server::UdsConnectInfo;
use tonic::{Code, Request, Status};

use super::{Answer, Capability, node::NodeState};
use crate::csi::{ControllerPublishVolumeRequest, ControllerUnpublishVolumeRequest, ListVolumesRequest};
use crate::lock;

/// One call, recorded on arrival.
#[derive(Clone, Debug)]
pub struct Call<R> {
    pub request: R,
    pub at: Instant,
    /// The ID of the process that called.
    pub caller: Option<u32>,
    /// Absent while in flight, and for good if the caller gave up.
    pub outcome: Option<Code>,
}

pub type Hook<R> = Arc<dyn Fn(&R) -> Answer + Send + Sync>;

/// The script and the record of one gRPC method.
pub struct Method<R> {
    pub hook: Mutex<Hook<R>>,
    pub calls: Mutex<Vec<Call<R>>>,
}

impl<R> Default for Method<R> {
    fn default() -> Self {
        Self { hook: Mutex::new(Arc::new(|_| Answer::ok())), calls: Mutex::default() }
    }
}

impl<R: Clone> Method<R> {
    /// Records a call and plays the hook's answer, with `effect` as the call's work.
    pub async fn serve<T: Default>(
        &self,
        request: Request<R>,
        effect: impl FnOnce(&R, &Answer) -> Result<T, Status>,
    ) -> Result<T, Status> {
        let peer = request.extensions().get::<UdsConnectInfo>().and_then(|info| info.peer_cred);
        let caller = peer.and_then(|peer| peer.pid()?.try_into().ok());
        let request = request.into_inner();
        let hook = lock(&self.hook).clone();
        let answer = hook(&request);
        let index = {
            let mut calls = lock(&self.calls);
            calls.push(Call { request: request.clone(), at: Instant::now(), caller, outcome: None });
            calls.len() - 1
        };

        if !answer.delay.is_zero() {
            tokio::time::sleep(answer.delay).await;
        }
        if let Some(gate) = &answer.before_effect {
            gate.pass().await;
        }
        let done = if answer.takes_effect { effect(&request, &answer) } else { Ok(T::default()) };
        if let Some(gate) = &answer.after_effect {
            gate.pass().await;
        }
        let result = answer.result.and(done);
        lock(&self.calls)[index].outcome = Some(result.as_ref().map_or_else(Status::code, |_| Code::Ok));
        result
    }
}

/// What a test may change about how the driver presents itself.
pub struct Traits {
    pub ready: Option<bool>,
    /// Absent when there is no controller service.
    pub capabilities: Option<Vec<i32>>,
    pub endless_listing: bool,
}

impl Default for Traits {
    fn default() -> Self {
        let capabilities = Some(vec![Capability::PublishUnpublishVolume.into()]);
        Self { ready: Some(true), capabilities, endless_listing: false }
    }
}

#[derive(Default)]
pub struct Load {
    pub now: usize,
    pub peak: usize,
}

#[derive(Default)]
pub struct Backend {
    pub name: String,
    pub root: PathBuf,
    pub traits: Mutex<Traits>,
    /// The nodes that each known volume is published to.
    pub volumes: Mutex<BTreeMap<String, BTreeSet<String>>>,
    pub load: Mutex<Load>,
    pub probes: Mutex<usize>,
    pub publish: Method<ControllerPublishVolumeRequest>,
    pub unpublish: Method<ControllerUnpublishVolumeRequest>,
    pub list: Method<ListVolumesRequest>,
    pub node: NodeState,
}

impl Backend {
    /// The directory that holds a volume's data.
    pub fn directory(&self, volume: &str) -> PathBuf {
        self.root.join(file_name(volume))
    }

    /// Counts a call as in flight until the result is dropped, which also happens when the caller gives up.
    pub fn enter(&self) -> InFlight<'_> {
        let mut load = lock(&self.load);
        load.now += 1;
        load.peak = load.peak.max(load.now);
        InFlight(&self.load)
    }
}

/// A volume's ID, escaped because it may hold `/` or `..`.
pub fn file_name(volume: &str) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-');
    utf8_percent_encode(volume, ESCAPED).to_string()
}

pub struct InFlight<'a>(&'a Mutex<Load>);

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        lock(self.0).now -= 1;
    }
}
