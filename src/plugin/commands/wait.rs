//! `wait`: until a volume is attached to a node, or the node is free of it or of all.

use anyhow::Result;

use super::{
    names::{Missing, check_names},
    waiter::{Waiter, state},
};
use crate::plugin::{
    cli::{Goal, Wait},
    cluster::{Cluster, Watches},
    decide::guard,
    links::Link,
    objects::{Attachment, Node, Volume},
    snapshot::{Scope, Snapshot},
    terminal,
};

pub async fn wait(cluster: &Cluster, Wait { volume, node, timeout, goal, must_exist }: &Wait) -> Result<()> {
    let waiter = Waiter::new(cluster, *timeout);
    let missing = if *must_exist { Missing::Fail } else { Missing::Warn };
    check_names(cluster, volume.as_deref(), node, missing).await?;

    let subject = volume.as_ref().map_or("every volume".into(), |volume| format!("volume {volume}"));
    let reached = |snapshot: &Snapshot| {
        let attachments = match volume {
            Some(volume) => guard::attachments(snapshot, volume, node)?,
            None => snapshot.linked(Link::Node(node.clone()))?.map(|(_, it)| it).collect(),
        };
        let mut left: Vec<_> = attachments.iter().map(|it| state(it)).collect();
        match goal {
            Goal::Attached if attachments.iter().any(|it| it.is_usable()) => return Ok(Ok("attached to")),
            Goal::Attached if left.is_empty() => left.push(format!("{subject} has no attachment to node {node}")),
            Goal::Detached if left.is_empty() => left = guard::leftovers(snapshot, volume.as_deref(), node)?,
            Goal::Attached | Goal::Detached => {}
        }
        let hint = format!("see: kubectl attachments why node/{node}");
        Ok(match &left[..] {
            [] => Ok("detached from"),
            [only] => Err(format!("{only}; {hint}")),
            [first, more @ ..] => Err(format!("{first}, and {} more are left; {hint}", more.len())),
        })
    };
    let mut watches = Watches::default().of::<Attachment>(cluster, Scope::All);
    if matches!(goal, Goal::Detached) {
        watches = watches.of::<Volume>(cluster, Scope::All).of::<Node>(cluster, Scope::One(node.clone()));
    }
    let state = waiter.until("waiting", watches, reached).await?;
    terminal::say(format!("{subject} is {state} node {node}"))
}
