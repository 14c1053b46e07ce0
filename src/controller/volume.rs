//! What a worker of the volume queue does with a PersistentVolume: it stores its notes, and releases it.

use std::cell::RefCell;

use tracing::{debug, warn};

use super::{queue::Next, state::State};
use crate::{
    k8s::{ApiServer, Write},
    model::{Driver, Meta, Objects, Text, VolumeChange},
    reconcile::volume,
};

/// Keeps a webhook that undoes our writes from making us spin.
const MAX_WRITES: usize = 5;

pub async fn sync(api: &impl ApiServer, driver: &Driver, state: &RefCell<State>, name: &Text) -> Next {
    let writer = Writer { api, driver, state };
    let noted = writer.write_while(VolumeChange::SetOrphans, || state.borrow_mut().notes_to_write(name)).await;
    // Whatever became of the notes, for they hold nothing up.
    let released = writer.write_while(|()| VolumeChange::RemoveFinalizer, || begin_release(state, name)).await;
    state.borrow_mut().releasing.remove(name);
    released.and(noted).err().unwrap_or(Next::Forget)
}

fn begin_release(state: &RefCell<State>, name: &Text) -> Option<(Meta, ())> {
    let state = &mut *state.borrow_mut();
    let volume = state.cluster.cache.volume(name).filter(|_| state.readiness.has_caught_up())?;
    volume::may_release(&state.cluster.view(), &volume).then(|| {
        state.releasing.insert(name.clone());
        (volume.meta.clone(), ())
    })
}

struct Writer<'a, A> {
    api: &'a A,
    driver: &'a Driver,
    state: &'a RefCell<State>,
}

impl<A: ApiServer> Writer<'_, A> {
    /// Patches a PersistentVolume for as long as something is `due`.
    async fn write_while<T>(
        &self,
        change: fn(T) -> VolumeChange,
        due: impl Fn() -> Option<(Meta, T)>,
    ) -> Result<(), Next> {
        for _ in 0..MAX_WRITES {
            let Some((meta, content)) = due() else { return Ok(()) };
            let (volume, change) = (&*meta.name, change(content));
            debug!(volume, ?change, "Patching the PersistentVolume");
            let current = self.api.patch_volume(self.driver, &meta, &change).await.map(Write::current);
            let current = current.map_err(|error| {
                warn!(volume, %error, "Failed to update the PersistentVolume");
                if error.is_transient() { Next::RetrySoon } else { Next::Retry }
            })?;
            // If it is gone, the watch will tell.
            let Some(current) = current.filter(|current| current.meta.uid == meta.uid) else { return Ok(()) };
            self.state.borrow_mut().take_in_volume(Some(current));
        }
        Err(Next::Retry)
    }
}
