use std::time::{Duration, Instant};

/// A token bucket, as client-go's `--kube-api-qps` and `--kube-api-burst` describe one.
pub struct Rate {
    per_second: f64,
    burst: f64,
    /// Negative while requests wait.
    tokens: f64,
    counted_at: Option<Instant>,
}

impl Rate {
    pub fn new(per_second: f64, burst: u32) -> Self {
        Self { per_second, burst: burst.into(), tokens: burst.into(), counted_at: None }
    }

    /// Takes a token, and says how long to wait before using it.
    pub fn take(&mut self, now: Instant) -> Duration {
        let elapsed = self.counted_at.replace(now).map_or(Duration::ZERO, |then| now - then);
        self.tokens = (self.tokens + elapsed.as_secs_f64() * self.per_second).min(self.burst) - 1.0;
        Duration::try_from_secs_f64(-self.tokens / self.per_second).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_passes_then_requests_are_spaced() {
        let (mut rate, start) = (Rate::new(4.0, 2), Instant::now());
        let waits = [0, 0, 0, 0, 60, 60, 60].map(|second| rate.take(start + Duration::from_secs(second)).as_millis());
        assert_eq!(waits, [0, 0, 250, 500, 0, 0, 250]);
    }
}
