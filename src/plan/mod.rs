//! The planner: every decision that podfit makes about a workload, as pure functions of the cluster and the time.
//!
//! [`reconcile`] takes one workload through these steps, and returns its new WorkloadSize, the writes to make once
//! that is stored, and when to reconcile again. Start reading there.
//!
//! ```text
//! declared   what the user wrote, apart from what podfit wrote
//! safety     did a change hurt, or did a container run out of memory?   reverts, floors
//! target     which size should the workload have?                       recommendation, HPAs, floors, backoffs
//! rollout    which running pods get it now?                             canary, resizes, evictions
//! persist    should the template get it?
//! status     what does the WorkloadSize say, and must it be written?
//! ```
//!
//! A step reads the [`context::Context`], which never changes. It changes a size only through the transitions in
//! [`state`], puts Events and the requeue time in [`effects::Effects`], and returns what it found.
//!
//! Three decisions need no reconcile: [`admission`] sizes a new pod, [`rescue`] raises a memory limit that is about to
//! be hit, and [`restore`] gives a workload back as it was declared.

// What the steps work with.
pub mod actions;
pub mod cluster_limits;
pub mod constraints;
pub mod context;
pub mod declared;
pub mod effects;
pub mod gates;
pub mod grouping;
pub mod hold;
pub mod largest;
mod merged;
mod nudges;
pub mod observed;
pub mod pods;
pub mod refusal;
pub mod state;
pub mod workload;

// The steps of a reconcile.
mod advance;
mod gone;
pub mod persist;
pub mod reconcile;
mod rollout;
mod room_on_node;
pub mod safety;
pub mod status;
pub mod target;

// Decisions outside a reconcile.
pub mod admission;
pub mod policy_status;
mod replicas;
pub mod rescue;
pub mod restore;

#[cfg(test)]
mod tests;
