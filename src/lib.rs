//! A Kubernetes external CSI attacher.
