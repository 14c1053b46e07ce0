//! A server on a thread of its own.

use std::thread::{self, JoinHandle};

use anyhow::Result;
use tokio::sync::oneshot;

/// It keeps serving while its owner blocks. Dropping it ends every task and connection at once, as a crash would.
pub struct Background(Option<(oneshot::Sender<()>, JoinHandle<()>)>);

impl Background {
    pub fn spawn(server: impl Future<Output = Result<()>> + Send + 'static) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (stop, stopped) = oneshot::channel();
        let thread = thread::spawn(move || {
            runtime.block_on(async {
                tokio::select! {
                    Err(error) = server => eprintln!("a server of the testbed failed: {error:#}"),
                    _ = stopped => {}
                }
            });
        });
        Ok(Self(Some((stop, thread))))
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}
