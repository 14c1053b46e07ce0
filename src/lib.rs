//! A Kubernetes external CSI attacher.

mod election;
