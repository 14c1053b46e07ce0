//! Says on standard error what a long check is waiting for.

use std::{cell::Cell, io::Write, time::Duration};

use tokio::time::sleep;

const PERIOD: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Progress {
    subject: Cell<&'static str>,
    count: Cell<usize>,
}

impl Progress {
    pub fn begin(&self, subject: &'static str) {
        self.subject.set(subject);
        self.count.set(0);
    }

    pub fn count_one(&self) {
        self.count.set(self.count.get() + 1);
    }

    pub async fn show_during(&self, work: impl Future<Output = ()>) {
        let show = async {
            loop {
                sleep(PERIOD).await;
                let (subject, count) = (self.subject.get(), self.count.get());
                let so_far = if count == 0 { String::new() } else { format!(": {count} so far") };
                _ = writeln!(std::io::stderr(), "Still reading {subject}{so_far}");
            }
        };
        tokio::select! {
            () = work => {}
            () = show => {}
        }
    }
}
