//! Slim digests of the cluster's objects, and the questions that can be answered from them alone.

pub mod autoscaler;
pub mod claims;
pub mod controller;
pub mod features;
pub mod feed;
pub mod heap;
pub mod inventory;
pub mod json;
pub mod limit_range;
pub mod meta;
pub mod node;
pub mod origins;
pub mod placement;
pub mod pod;
pub mod pod_edits;
mod pod_resize;
pub mod pod_status;
pub mod policy;
pub mod quota;
pub mod record;
pub mod rejection;
pub mod settings;
pub mod shape;
pub mod spec;
pub mod targeting;
pub mod world;
