//! What became of the disks whose attachment went without a detach. Their volumes are never used again, so nothing
//! hides a leak, and they are judged at rest, so a report must have outlasted every later fault.

use std::cell::RefCell;

use anyhow::{Context, Result};
use futures::future::try_join_all;
use serde_json::{Value, json};
use testbed::{Scene, eventually, until};

use crate::replica::Replica;

const NOTES: &str = "external-attacher/orphans";

#[derive(Debug)]
pub struct Orphan {
    pub volume: String,
    pub node_id: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// It is not published, and has no note.
    Cleared,
    /// A note on the PV leaves it to an operator.
    Noted,
    /// Its note says that only the listing has shown it.
    Listed,
    Unreported,
}

/// The fate of each orphan now.
pub async fn fates(scene: &Scene, orphans: &[Orphan]) -> Result<Vec<Fate>> {
    let fate = async |Orphan { volume, node_id }: &Orphan| {
        let notes = scene.pv_of(volume).annotation(NOTES).await?;
        let notes: Value = serde_json::from_str(notes.as_deref().unwrap_or("{}"))?;
        Ok(match notes["orphans"].as_array().into_iter().flatten().find(|note| note["nodeID"] == **node_id) {
            Some(note) if note["kind"] == "Listed" => Fate::Listed,
            Some(_) => Fate::Noted,
            None if !scene.driver.nodes_of(volume).contains(node_id) => Fate::Cleared,
            None => Fate::Unreported,
        })
    };
    try_join_all(orphans.iter().map(fate)).await
}

/// Waits until each orphan is undone or reported, and the metric counts exactly the reported ones.
pub async fn settled(scene: &Scene, replicas: &[Replica], orphans: &[Orphan]) -> Result<Vec<Fate>> {
    let evidence = RefCell::new(String::new());
    let probe = async || {
        let fates = fates(scene, orphans).await?;
        let open = orphans.iter().zip(&fates).filter(|(_, fate)| **fate == Fate::Unreported);
        let open: Vec<_> = open.collect();
        let reported = fates.iter().filter(|fate| matches!(fate, Fate::Noted | Fate::Listed)).count();
        let counted = counted(replicas).await?;
        evidence.replace(format!("{reported} are reported, the metric counts {counted}, and these are open: {open:?}"));
        Ok((open.is_empty() && counted == reported).then_some(fates))
    };
    eventually("every orphan is undone or reported", probe).await.with_context(|| evidence.take())
}

/// Does what an operator does about a report: unpublishes the disk and drops the note. Then deletes every volume.
pub async fn clear(scene: &Scene, replicas: &[Replica], orphans: &[Orphan], fates: &[Fate]) -> Result<()> {
    for (Orphan { volume, .. }, _) in orphans.iter().zip(fates).filter(|(_, fate)| **fate != Fate::Cleared) {
        scene.driver.set_nodes(volume, &[]);
        scene.pv_of(volume).patch(json!({ "metadata": { "annotations": { NOTES: null } } })).await?;
    }
    until("the reports end", async || Ok(counted(replicas).await? == 0)).await?;
    try_join_all(orphans.iter().map(async |orphan| scene.pv_of(&orphan.volume).remove().await)).await.map(drop)
}

async fn counted(replicas: &[Replica]) -> Result<usize> {
    Ok(try_join_all(replicas.iter().map(Replica::orphans)).await?.into_iter().sum())
}
