use std::time::Duration;

use crate::config::Config;

const MAX_JITTER: f64 = 0.15;

/// A delay that doubles with each failure.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    pub start: Duration,
    pub max: Duration,
}

impl Backoff {
    pub fn of_retries(config: &Config) -> Self {
        Self { start: config.retry_interval_start, max: config.retry_interval_max }
    }

    /// The delay after `earlier` failures and one more. `chance`, from 0 to 1, takes a little off to spread retries.
    pub fn delay(self, earlier: u32, chance: f64) -> Duration {
        let doubled = self.start.saturating_mul(2_u32.saturating_pow(earlier));
        doubled.min(self.max).mul_f64(1.0 - MAX_JITTER * chance)
    }

    /// For waiting out the API server's troubles, where an operator's patience with the driver does not apply.
    pub fn brief(self) -> Self {
        Self { start: self.start.min(Duration::from_secs(1)), max: self.max.min(Duration::from_secs(15)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DEFAULT: Backoff = Backoff { start: Duration::from_secs(1), max: Duration::from_secs(300) };

    #[test]
    fn doubles_up_to_the_maximum() {
        let seconds = [0, 1, 2, 8, 9, u32::MAX].map(|earlier| DEFAULT.delay(earlier, 0.0).as_secs());
        assert_eq!(seconds, [1, 2, 4, 256, 300, 300]);
    }

    #[test]
    fn jitter_takes_off_less_than_a_fifth() {
        assert_eq!(DEFAULT.delay(1, 1.0), Duration::from_millis(1700));
    }
}
