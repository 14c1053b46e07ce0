//! Writes lines on a thread of its own. A log that nobody reads is no reason to stop attaching volumes.

use std::{io::Write, sync::mpsc, thread, time::Duration};

use prometheus::IntCounter;
use tracing_appender::non_blocking::{NonBlocking, NonBlockingBuilder, WorkerGuard};

const BUFFERED_LINES: usize = 8192;
const FLUSH_LIMIT: Duration = Duration::from_secs(2);

pub struct Output {
    buffer: NonBlocking,
    dropped: IntCounter,
}

impl Output {
    pub fn start(destination: impl Write + Send + 'static, dropped: IntCounter) -> (Self, Flush) {
        let builder = NonBlockingBuilder::default().lossy(true).buffered_lines_limit(BUFFERED_LINES);
        let (buffer, guard) = builder.thread_name("log").finish(destination);
        (Self { buffer, dropped }, Flush(Some(guard)))
    }

    /// False if the buffer is full.
    pub fn write(&self, line: &str) -> bool {
        let errors = self.buffer.error_counter();
        let before = errors.dropped_lines();
        _ = self.buffer.clone().write_all(line.as_bytes());
        let is_taken = errors.dropped_lines() == before;
        if !is_taken {
            self.dropped.inc();
        }
        is_taken
    }
}

/// Dropping it writes out what is buffered, unless that takes too long.
#[must_use]
pub struct Flush(Option<WorkerGuard>);

impl Drop for Flush {
    fn drop(&mut self) {
        // With a full buffer the guard complains on standard output, which may be the same full pipe.
        let (guard, (done, flushed)) = (self.0.take(), mpsc::channel::<()>());
        _ = thread::Builder::new().spawn(move || drop((guard, done)));
        _ = flushed.recv_timeout(FLUSH_LIMIT);
    }
}

#[cfg(test)]
mod tests {
    use std::io::{self, BufRead, BufReader};

    use super::*;

    #[test]
    fn each_line_is_written_or_counted_when_the_reader_falls_behind() {
        let ((reader, writer), dropped) = (io::pipe().unwrap(), IntCounter::new("dropped", "lines").unwrap());
        let (output, _flush) = Output::start(writer, dropped.clone());
        let (line, total) = (format!("{:199}\n", ""), 2 * BUFFERED_LINES);
        let taken = (0..total).filter(|_| output.write(&line)).count();
        assert!((BUFFERED_LINES..total).contains(&taken));
        assert_eq!(dropped.get(), (total - taken) as u64);
        assert_eq!(BufReader::new(reader).lines().take(taken).count(), taken);
    }
}
