//! A real control plane on loopback and an example CSI driver.
