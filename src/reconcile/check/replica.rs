//! What a replica knows: the production [`Store`]s, behind watches that may lag.

use std::collections::VecDeque;

use super::{
    DRIVER, Shared,
    cluster::{Cluster, KINDS, Kind, NODE, VOLUME, Watched},
    term::Term,
};
use crate::{
    cache::{News, Store},
    model::{Attachment, Event, Meta, Node, Text, Volume},
    reconcile::Others,
};

#[derive(Clone, Default, Hash)]
pub struct Replica {
    pub cache: Cache,
    /// From a stall until all is caught up, each event arrives at any later time. Otherwise it arrives at once.
    pub lagging: bool,
    unseen: Shared<[VecDeque<Watched>; KINDS.len()]>,
    pub term: Option<Term>,
}

#[derive(Clone, Default, Hash)]
pub struct Cache {
    pub attachments: Shared<Store<Shared<Attachment>>>,
    volumes: Shared<Store<Shared<Volume>>>,
    nodes: Shared<Store<Shared<Node>>>,
    /// An attachment vanished without our detach after it may have been mounted.
    pub abandoned: bool,
    /// The UIDs of attachments that we have detached and that have yet to go.
    pub detached: Vec<Text>,
}

impl Replica {
    pub fn start(cluster: &Cluster) -> Self {
        let mut replica = Self::default();
        KINDS.into_iter().for_each(|kind| replica.relist(kind, cluster));
        replica
    }

    pub fn watch(&mut self, event: Watched) {
        let kind = match event {
            Watched::Attachment(_) => Kind::Attachments,
            Watched::Volume(_) => Kind::Volumes,
            Watched::Node(_) => Kind::Nodes,
        };
        if self.lagging { self.unseen[kind as usize].push_back(event) } else { self.see(event) }
    }

    pub fn is_behind(&self, kind: Kind) -> bool {
        !self.unseen[kind as usize].is_empty()
    }

    /// Takes in the next event, or the rest of a list.
    pub fn catch_up(&mut self, kind: Kind) {
        while let Some(event) = self.unseen[kind as usize].pop_front() {
            let more = matches!(
                event,
                Watched::Attachment(Event::Listed(_))
                    | Watched::Volume(Event::Listed(_))
                    | Watched::Node(Event::Listed(_))
            );
            self.see(event);
            if !more {
                break;
            }
        }
        self.lagging = KINDS.into_iter().any(|kind| self.is_behind(kind));
    }

    /// Skips the events that have not arrived, for a consistent list.
    pub fn relist(&mut self, kind: Kind, cluster: &Cluster) {
        self.unseen[kind as usize].clear();
        let mut events = cluster.list(kind);
        self.see(events.remove(0));
        events.into_iter().for_each(|event| self.watch(event));
    }

    pub fn attachment_news(&mut self, news: News<Shared<Attachment>>) {
        for update in self.cache.attachments.apply(news, |_| true) {
            if let Some(gone) = update.vanished() {
                let detached = self.cache.detached.extract_if(.., |uid| *uid == gone.meta.uid).count() > 0;
                self.cache.abandoned |= !detached && gone.attached && gone.meta.is_held_by(&DRIVER);
                self.term.iter_mut().for_each(|term| term.vanished(&gone.meta.uid));
            }
            if let (Some(term), Some(attachment)) = (&mut self.term, &update.after) {
                term.notice(attachment);
            }
        }
    }

    pub fn volume_reply(&mut self, known: Option<Meta>, current: Option<Volume>) {
        if let Some(news) = current.map(Shared::new).map(News::Reply).or(known.map(News::Missing)) {
            self.cache.volumes.apply(news, |_| true);
        }
    }

    fn see(&mut self, event: Watched) {
        match event {
            Watched::Attachment(event) => {
                self.term.iter_mut().for_each(|term| term.follow_list(&event));
                self.attachment_news(News::Watched(event));
            }
            Watched::Volume(event) => _ = self.cache.volumes.apply(News::Watched(event), |_| true),
            Watched::Node(event) => _ = self.cache.nodes.apply(News::Watched(event), |_| true),
        }
    }
}

impl Cache {
    pub fn volume(&self) -> Option<&Volume> {
        self.volumes.get(VOLUME).map(|volume| &***volume)
    }

    pub fn node(&self) -> Option<&Node> {
        self.nodes.get(NODE).map(|node| &***node)
    }
}

impl Others for Cache {
    fn attachments_of(&self, handle: &Text) -> Vec<&Attachment> {
        let all = self.attachments.iter().map(|attachment| &***attachment);
        all.filter(|attachment| attachment.handle(self.volume()) == Some(handle)).collect()
    }

    fn may_be_mounted(&self, _: &Text, _: &Attachment) -> bool {
        self.abandoned
    }
}
