//! What is measured: each figure's words, unit and table.

use serde::{Deserialize, Serialize};

use super::Column;

/// In the order of the tables. A number is the one that stands in the label.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Figure {
    Drain(usize),
    HungNode(usize),
    Handover,
    Outage(usize),
    OutageWithGrace(usize),
    IdleMemory,
    Memory(usize),
    MemoryAmongForeign(usize),
    MemoryWithRelist(usize),
    StandbyMemory(usize),
    OneAttach,
    Burst(usize),
    CpuPerAttach,
    Start(usize),
    NewLeader(usize),
    Binary,
}

/// One table of the manual.
#[derive(Clone, Copy, PartialEq)]
pub enum Section {
    Wait,
    Memory,
    Speed,
}

impl Section {
    pub fn title(self) -> &'static str {
        match self {
            Self::Wait => "A pod's mean wait",
            Self::Memory => "Resident memory",
            Self::Speed => "The attacher alone",
        }
    }

    pub fn columns(self) -> &'static [Column] {
        match self {
            Self::Wait => &[Column::Ours, Column::Peer, Column::PeerUnlimited],
            Self::Memory | Self::Speed => &[Column::Ours, Column::Peer],
        }
    }
}

impl Figure {
    /// In Markdown.
    pub fn label(&self) -> String {
        let (words, count) = match *self {
            Self::Drain(count) => ("A node of # pods is drained", count),
            Self::HungNode(count) => ("# attaches hang on another node", count),
            Self::Handover => ("The leader stops, with `ReleaseLeaderElectionOnExit`", 0),
            Self::Outage(seconds) => ("An outage of # s ends", seconds),
            Self::OutageWithGrace(seconds) => ("An outage of # s ends, with `--transient-error-grace=10m`", seconds),
            Self::IdleMemory => ("Idle, after one attach", 0),
            Self::Memory(count) => ("Peak with # volumes", count),
            Self::MemoryAmongForeign(count) => ("Peak with # volumes of another driver", count),
            Self::MemoryWithRelist(count) => ("Peak with # volumes, which it must list a second time", count),
            Self::StandbyMemory(count) => ("A standby with # volumes", count),
            Self::OneAttach => ("One attach, from creating its VolumeAttachment", 0),
            Self::Burst(count) => ("From its start until # waiting volumes are attached", count),
            Self::CpuPerAttach => ("CPU time for each of those attaches", 0),
            Self::Start(count) => ("From its start to the first attach, among # volumes", count),
            Self::NewLeader(count) => ("From taking the Lease to the first attach, among # volumes", count),
            Self::Binary => ("Size of the binary", 0),
        };
        words.replace('#', &grouped(count))
    }

    pub fn section(&self) -> Section {
        match self {
            _ if *self < Self::IdleMemory => Section::Wait,
            _ if *self < Self::OneAttach => Section::Memory,
            _ => Section::Speed,
        }
    }

    fn unit(&self) -> &'static str {
        match self {
            Self::OneAttach | Self::CpuPerAttach => "ms",
            Self::Binary => "MB",
            _ if self.section() == Section::Memory => "MiB",
            _ => "s",
        }
    }

    /// A value with its unit.
    pub fn show(&self, value: f64) -> String {
        format!("{} {}", rounded(value), self.unit())
    }
}

/// Three significant digits, but all that stand before the point and at most three after it.
pub fn rounded(value: f64) -> String {
    match value {
        0.0 => "0".into(),
        99.95.. => grouped(value.round() as usize),
        _ => format!("{value:.*}", (2.0 - value.log10().floor()).clamp(0.0, 3.0) as usize),
    }
}

fn grouped(count: usize) -> String {
    if count < 1000 { count.to_string() } else { format!("{},{:03}", grouped(count / 1000), count % 1000) }
}
