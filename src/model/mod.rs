//! Slim digests of the cluster's objects, and the questions that can be answered from them alone.

pub mod autoscaler;
pub mod checkpoint;
pub mod cluster_state;
pub mod controller;
pub mod failed_create;
pub mod features;
pub mod heap;
pub mod json;
pub mod limit_range;
pub mod meta;
pub mod namespace_state;
pub mod node;
pub mod origins;
pub mod placement;
pub mod pod;
pub mod pod_edits;
mod pod_resize;
pub mod pod_resources;
pub mod pod_status;
pub mod policy;
pub mod quota;
pub mod quota_usage;
pub mod settings;
pub mod spec;
pub mod targeting;
pub mod watched_kind;
pub mod workload_size;
