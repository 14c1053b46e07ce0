//! The port to the driver. Each pod has a driver of its own in front of one back end.

use std::{rc::Rc, time::Duration};

use tokio::{
    task::spawn_local,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    api::{Port, latency},
    world::{Answer, Call, SECRET, World, pair},
};
use crate::{
    csi::{Condition, Connection},
    model::{CallError, Code, Operation, Publish, PublishContext, Secrets, Text, Unpublish},
};

pub struct Socket {
    pub port: Port,
    pub lost: CancellationToken,
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.lost.cancel();
    }
}

fn local(code: Code) -> CallError {
    CallError { code, description: "no answer".into(), from_driver: false }
}

impl Socket {
    pub async fn call(
        &self,
        operation: Operation,
        handle: &Text,
        node_id: &Text,
        secrets: &Secrets,
    ) -> Result<(), CallError> {
        let (port, lost, sent_secrets) = (self.port.clone(), self.lost.clone(), secrets.clone());
        let (handle, pair, world) = (handle.clone(), pair(handle, node_id), &self.port.world);
        // As with gRPC, another task writes to the socket, and the process may be paused before it does.
        let sent = spawn_local(async move {
            let Port { world, process } = &port;
            sleep(Duration::from_millis(1)).await;
            process.resumed().await;
            if process.fence.borrow().as_ref().is_some_and(|holds| !holds()) {
                world.reach("the fence stops a call");
                lost.cancel();
            }
            (!lost.is_cancelled()).then_some(())?;
            let call = Call { operation, handle, pair, pod: process.pod, at: world.elapsed() };
            let in_flight = world.judge.borrow_mut().call_began(world, process, &call, &sent_secrets);
            let answer = begin(world, &call, process.is_go);
            world.log(|| {
                format!(
                    "{} calls to {} {:?}: {:?} after {:?}",
                    call.pod,
                    operation.verb(),
                    call.pair,
                    answer.code,
                    answer.after
                )
            });
            Some((call, answer, in_flight))
        });
        let (call, answer, _in_flight) = sent.await.unwrap().ok_or(local(Code::Unavailable))?;
        match self.lost.run_until_cancelled(timeout(world.config.timeout, sleep(answer.after + latency()))).await {
            None => Err(local(Code::Unavailable)),
            Some(Err(_)) => Err(local(Code::DeadlineExceeded)),
            Some(Ok(())) if answer.code == Code::Ok => {
                world.judge.borrow_mut().call_succeeded(&call);
                Ok(())
            }
            Some(Ok(())) => {
                let description = if secrets.0.is_empty() { "no".into() } else { format!("no, with {SECRET}") };
                Err(CallError { code: answer.code, description, from_driver: true })
            }
        }
    }
}

/// Has the back end take up `call`, as the CSI specification demands of one driver.
///
/// It cannot demand it of two. So a publish that another pod's driver has begun may land after this one's unpublish.
fn begin(world: &Rc<World>, call: &Call, is_go: bool) -> Answer {
    let is_busy =
        |other: &Call| other.pair == call.pair && (other.pod == call.pod || other.operation == Operation::Detach);
    let is_busy = world.backend.borrow().pending.values().any(is_busy);
    let answer = if is_busy { Answer::refuse(Code::Aborted) } else { (world.on_call.borrow_mut())(call) };
    let backend = &mut *world.backend.borrow_mut();
    backend.calls.push(call.clone());
    if !answer.takes_effect {
        return answer;
    }
    // The guarantees leave out a late publish that meets the Go attacher, or a volume that has been attached.
    let is_attached = world.judge.borrow().is_attached(&call.pair);
    if call.operation == Operation::Attach || is_go || is_attached {
        backend.pending.retain(|_, other| other.pair != call.pair);
    }
    let (number, world) = (backend.calls.len(), world.clone());
    backend.pending.insert(number, call.clone());
    spawn_local(async move {
        sleep(answer.after).await;
        let Some(call) = world.backend.borrow_mut().pending.remove(&number) else { return };
        match call.operation {
            Operation::Attach => world.backend.borrow_mut().published.insert(call.pair.clone()),
            Operation::Detach => world.backend.borrow_mut().published.remove(&call.pair),
        };
        world.judge.borrow_mut().call_took_effect(&world, &call, is_go);
    });
    answer
}

impl Connection for Socket {
    async fn publish(&self, call: &Publish) -> Result<PublishContext, CallError> {
        let has_attributes = !call.spec.profile.attributes.is_empty();
        self.port.world.judge.borrow_mut().require(has_attributes, "a publish without the volume's attributes", None);
        self.call(Operation::Attach, &call.spec.handle, &call.node_id, &call.secrets)
            .await
            .map(|()| PublishContext::default())
    }

    async fn unpublish(&self, call: &Unpublish) -> Result<(), CallError> {
        self.call(Operation::Detach, &call.handle, &call.node_id, &call.secrets).await
    }

    async fn list_page(&self, _: i32, _: String, mut see: impl FnMut(&str, &str)) -> Result<String, CallError> {
        let world = &self.port.world;
        let published = world.backend.borrow().published.clone();
        sleep(20 * latency()).await;
        let prefix = if world.driver.name.starts_with("pd.") { "projects/p/zones/z/disks/" } else { "" };
        published.iter().for_each(|(disk, node_id)| see(&format!("{prefix}{disk}"), node_id));
        Ok(String::new())
    }

    fn send_only_while(&self, condition: Option<Condition>) {
        self.port.process.fence.replace(condition);
    }

    fn is_lost(&self) -> bool {
        self.lost.is_cancelled()
    }

    async fn lost(&self) {
        self.lost.cancelled().await;
    }
}
