//! The port to the driver. Each pod has a driver of its own in front of one back end.

use std::{rc::Rc, time::Duration};

use tokio::{
    task::spawn_local,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    api::{Port, latency},
    backend::{Answer, Call, disk_of, node_of},
    world::{SECRET, World},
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
        let (port, lost, has_secret) = (self.port.clone(), self.lost.clone(), !secrets.0.is_empty());
        let (handle, pair, world) = (handle.clone(), (disk_of(handle), node_id.clone()), &self.port.world);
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
            let (number, answer) = begin(world, &call);
            let awaited = world.judge.borrow_mut().call_began(world, process, number, &call, has_secret);
            Some((call, answer, awaited))
        });
        let (call, answer, _awaited) = sent.await.unwrap().ok_or(local(Code::Unavailable))?;
        let answered = timeout(world.config.timeout, sleep(answer.after + latency()));
        let result = match self.lost.run_until_cancelled(answered).await {
            None => Err(local(Code::Unavailable)),
            Some(Err(_)) => Err(local(Code::DeadlineExceeded)),
            Some(Ok(())) if answer.code == Code::Ok => Ok(()),
            Some(Ok(())) => {
                let description =
                    if has_secret { format!("no, with {}", SECRET.escape_default()) } else { "no".into() };
                Err(CallError { code: answer.code, description, from_driver: true })
            }
        };
        world.judge.borrow_mut().call_answered(&call, result.as_ref().map_or_else(|error| error.code, |()| Code::Ok));
        result
    }
}

/// Has the back end take up `call`, and carry it out whether or not anyone waits.
pub fn begin(world: &Rc<World>, call: &Call) -> (usize, Answer) {
    let (number, answer) =
        world.backend.borrow_mut().begin(call, |backend| (world.on_call.borrow_mut())(call, backend));
    let Answer { code, after, takes_effect } = answer;
    world.log(|| format!("{} calls to {} {:?}: {code:?} after {after:?}", call.pod, call.operation.verb(), call.pair));
    if takes_effect {
        let world = world.clone();
        spawn_local(async move {
            sleep(after).await;
            let Some((call, taken)) = world.backend.borrow_mut().land(number, world.elapsed()) else { return };
            world.log(|| format!("{:?} is {}ed", call.pair, call.operation.verb()));
            world.judge.borrow_mut().call_landed(&world, number, &call, &taken);
        });
    }
    (number, answer)
}

impl Connection for Socket {
    async fn publish(&self, call: &Publish) -> Result<PublishContext, CallError> {
        let has_attributes = !call.spec.profile.attributes.is_empty();
        self.port.world.require(has_attributes, "a publish without the volume's attributes", None);
        self.call(Operation::Attach, &call.spec.handle, &call.node_id, &call.secrets).await?;
        Ok(PublishContext::default())
    }

    async fn unpublish(&self, call: &Unpublish) -> Result<(), CallError> {
        self.call(Operation::Detach, &call.handle, &call.node_id, &call.secrets).await
    }

    async fn list_page(&self, _: i32, _: String, mut see: impl FnMut(&str, &[String])) -> Result<String, CallError> {
        let world = &self.port.world;
        let entries = world.backend.borrow().list(world.elapsed());
        sleep(20 * latency()).await;
        let prefix = if world.driver.name.starts_with("pd.") { "projects/p/zones/z/disks/" } else { "" };
        for (disk, machines) in entries {
            let node_ids: Vec<_> = machines.iter().map(|machine| present_id(world, machine)).collect();
            node_ids.iter().for_each(|node_id| world.judge.borrow_mut().notes.listed((disk.clone(), node_id.clone())));
            see(&format!("{prefix}{disk}"), &Vec::from_iter(node_ids.iter().map(Text::to_string)));
        }
        Ok(String::new())
    }

    fn send_only_while(&self, condition: Option<Condition>) {
        if condition.is_some() {
            self.port.process.begin_term(&self.port.world);
        }
        self.port.process.fence.replace(condition);
    }

    fn is_lost(&self) -> bool {
        self.lost.is_cancelled()
    }

    async fn lost(&self) {
        self.lost.cancelled().await;
    }
}

/// A machine with several IDs is listed under the last.
fn present_id(world: &World, machine: &Text) -> Text {
    let registered = world.store.borrow().nodes.get(node_of(machine)).and_then(|node| node.id);
    registered.filter(|_| world.backend.borrow().traits.keeps_machines).unwrap_or_else(|| machine.clone())
}
