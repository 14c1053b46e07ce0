use std::time::Duration;

/// A wait that doubles with each failure.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    pub start: Duration,
    pub max: Duration,
}

impl Backoff {
    /// Counts one more failure, and gives the wait after it.
    ///
    /// That is 0.5 to 1.2 times the doubled one, so that the retries of an outage spread out and serve as probes.
    pub fn next(self, failures: &mut u32) -> Duration {
        let doubled = self.start.saturating_mul(2_u32.saturating_pow(*failures)).min(self.max);
        *failures = failures.saturating_add(1);
        doubled.mul_f64(0.5 + 0.7 * fastrand::f64()).min(self.max)
    }

    /// For waiting out the API server's troubles, where an operator's patience with the driver does not apply.
    pub fn brief(self) -> Self {
        Self { start: self.start.min(Duration::from_secs(1)), max: self.max.min(Duration::from_secs(15)) }
    }
}
