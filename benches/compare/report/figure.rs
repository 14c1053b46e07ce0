//! What is measured: each figure's words, unit and target.

use serde::{Deserialize, Serialize};

/// In the order of the tables. A number is the count of volumes, attaches or pods.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Figure {
    Drain(usize),
    DrainUnlimited(usize),
    DefaultBurst(usize),
    TunedBurst(usize),
    OneAttach,
    Start(usize),
    StartAmongForeign(usize),
    NewLeader(usize),
    NewLeaderLate(usize),
    Failover,
    IdleMemory,
    Memory(usize),
    MemoryAmongForeign(usize),
    MemoryWithRelist(usize),
    CpuPerAttach,
    HarnessCpuPerAttach,
    WritesPerAttach,
    CallsPerAttach,
    Binary,
    HungNode,
    DeadNodes,
    BusyNode,
    TwoBacklogs,
    Growth { volumes: usize, what: String, unit: String },
}

/// The most that our median may be.
#[derive(Clone, Copy)]
pub enum Target {
    /// In the figure's unit.
    Value(f64),
    TimesPeer(f64),
    TimesFloor(f64),
}

impl Figure {
    pub fn label(&self) -> String {
        let (words, count) = match self {
            Self::Drain(count) => ("Draining a node of # pods, default flags", count),
            Self::DrainUnlimited(count) => ("Draining a node of # pods, Go's rate limit lifted", count),
            Self::DefaultBurst(count) => ("# attaches of 100 ms, default flags", count),
            Self::TunedBurst(count) => ("# attaches, tuned flags", count),
            Self::OneAttach => ("One attach", &0),
            Self::Start(count) => ("Start to first attach among # volumes", count),
            Self::StartAmongForeign(count) => ("Start to first attach among # volumes of another driver", count),
            Self::NewLeader(count) => ("A new leader among # volumes, until its first attach", count),
            Self::NewLeaderLate(count) => {
                ("A new leader among # volumes, until an attach asked for as it begins", count)
            }
            Self::Failover => ("SIGTERM to the leader until the next attach, default flags", &0),
            Self::IdleMemory => ("Idle memory", &0),
            Self::Memory(count) => ("Peak memory with # volumes", count),
            Self::MemoryAmongForeign(count) => ("Peak memory with # volumes of another driver", count),
            Self::MemoryWithRelist(count) => ("Peak memory with # volumes, a relist included", count),
            Self::CpuPerAttach => ("CPU time for each attach", &0),
            Self::HarnessCpuPerAttach => ("CPU time of the benchmark and its driver for each attach", &0),
            Self::WritesPerAttach => ("API writes for each attach", &0),
            Self::CallsPerAttach => ("Driver calls for each attach", &0),
            Self::Binary => ("Size of the binary", &0),
            Self::HungNode => ("One attach while 30 hang on another node", &0),
            Self::DeadNodes => ("Detaches hang on 10 dead nodes: timeouts until those of 3 healthy nodes are done", &0),
            Self::BusyNode => {
                ("The storage takes one call at a time for a node: 8 attaches of 1 s, given up at 70 s", &0)
            }
            Self::TwoBacklogs => ("200 attaches and 200 detaches wait: detaches among the next 200 calls", &0),
            Self::Growth { volumes, what, .. } => return format!("{} volumes, {what}", grouped(*volumes)),
        };
        words.replace('#', &grouped(*count))
    }

    pub fn unit(&self) -> &str {
        match self {
            Self::Drain(_) | Self::DrainUnlimited(_) | Self::DefaultBurst(_) | Self::TunedBurst(_) => "s",
            Self::Start(_) | Self::StartAmongForeign(_) | Self::NewLeader(_) | Self::NewLeaderLate(_) => "s",
            Self::Failover | Self::HungNode | Self::BusyNode => "s",
            Self::OneAttach | Self::CpuPerAttach | Self::HarnessCpuPerAttach => "ms",
            Self::IdleMemory | Self::Memory(_) | Self::MemoryAmongForeign(_) | Self::MemoryWithRelist(_) => "MiB",
            Self::Binary => "MB",
            Self::WritesPerAttach | Self::CallsPerAttach | Self::DeadNodes | Self::TwoBacklogs => "",
            Self::Growth { unit, .. } => unit,
        }
    }

    /// The heading of its table.
    pub fn section(&self) -> &'static str {
        match self {
            Self::Growth { .. } => "As the cluster grows",
            _ if *self >= Self::HungNode => "In an outage",
            _ if *self >= Self::IdleMemory => "Memory, CPU and size",
            _ => "Speed",
        }
    }

    /// A target holds for one size only.
    pub fn target(&self) -> Option<Target> {
        Some(match self {
            Self::DefaultBurst(200) => Target::Value(2.3),
            Self::TunedBurst(2_000) => Target::TimesFloor(1.1),
            Self::OneAttach => Target::TimesPeer(0.8),
            Self::Start(10_000) | Self::StartAmongForeign(10_000) => Target::TimesPeer(0.6),
            Self::NewLeader(100_000) => Target::Value(1.0),
            Self::IdleMemory => Target::Value(8.0),
            Self::Memory(10_000) => Target::Value(20.0),
            Self::MemoryAmongForeign(10_000) => Target::Value(14.0),
            Self::MemoryWithRelist(100_000) => Target::Value(128.0),
            Self::CpuPerAttach => Target::TimesPeer(1.0 / 3.0),
            Self::Binary => Target::Value(10.0),
            _ => return None,
        })
    }

    /// Whether the chart shows it.
    pub fn is_headline(&self) -> bool {
        matches!(
            self,
            Self::Drain(_)
                | Self::DrainUnlimited(_)
                | Self::DefaultBurst(_)
                | Self::TunedBurst(_)
                | Self::Start(_)
                | Self::Memory(_)
                | Self::CpuPerAttach
                | Self::Binary
        )
    }

    /// A value with its unit.
    pub fn show(&self, value: f64) -> String {
        format!("{} {}", rounded(value), self.unit()).trim_end().to_owned()
    }
}

/// Three significant digits, but all that stand before the point and at most three after it.
pub fn rounded(value: f64) -> String {
    match value {
        0.0 => "0".into(),
        0.0..0.0005 => "below 0.001".into(),
        99.95.. => grouped(value.round() as usize),
        _ => format!("{value:.*}", (2.0 - value.log10().floor()).clamp(0.0, 3.0) as usize),
    }
}

fn grouped(count: usize) -> String {
    if count < 1000 { count.to_string() } else { format!("{},{:03}", grouped(count / 1000), count % 1000) }
}
