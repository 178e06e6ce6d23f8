//! Black-box tests of `podfit serve` against a real cluster, which `make test` starts.
//!
//! `versions` runs on every supported version of Kubernetes. The other modules need 1.34 or later.

mod adaptive;
mod admission;
mod bad_input;
mod cli;
mod differential;
mod envelopes;
mod gates;
mod grafana;
mod groups;
mod hpa;
mod install;
mod ipv6;
mod kubelet_settings;
mod nodes;
mod persist;
mod policies;
mod programs;
mod prometheus;
mod resize;
mod safety;
mod support;
mod tenants;
mod usage;
mod usage_events;
mod versions;
