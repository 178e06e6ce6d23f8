//! The wire types of `podfit.dev/v1alpha1`, and the labels and annotations that podfit reads and writes.

pub mod agent;
pub mod annotation;
pub mod checkpoint;
pub mod condition;
pub mod crds;
pub mod group;
pub mod ledger;
pub mod lines;
pub mod policy;
pub mod schema;
pub mod selector;
pub mod size;
pub mod workload_size;

pub const API_VERSION: &str = "podfit.dev/v1alpha1";

/// The field manager of every write, by which podfit tells its own edits from a person's.
pub const MANAGER: &str = "podfit";
/// The field manager of a rescue, by which the leader tells one from a person's edit and from its own.
pub const RESCUE_MANAGER: &str = "podfit-rescue";

/// On a namespace: `recommend`, `initial` or `auto`.
pub const MODE_LABEL: &str = "podfit.dev/mode";
pub const SKIP_ANNOTATION: &str = "podfit.dev/skip";
pub const PAUSED_ANNOTATION: &str = "podfit.dev/paused";
pub const PROMOTE_ANNOTATION: &str = "podfit.dev/promote";
/// On a workload: the time before which podfit is to forget what it has learned.
pub const RESET_ANNOTATION: &str = "podfit.dev/reset";
pub const RESIZED_ANNOTATION: &str = "podfit.dev/resized";
pub const BOOST_ANNOTATION: &str = "podfit.dev/boost";
pub const DECLARED_ANNOTATION: &str = "podfit.dev/declared";
/// Everything that podfit writes on a pod.
pub const POD_ANNOTATIONS: [&str; 3] = [DECLARED_ANNOTATION, RESIZED_ANNOTATION, BOOST_ANNOTATION];
/// On the dry-run pod of `podfit doctor`. The webhook answers with its version.
pub const PROBE_ANNOTATION: &str = "podfit.dev/probe";
/// On a workload, while a persist is half done.
pub const PERSISTING_ANNOTATION: &str = "podfit.dev/persisting";
