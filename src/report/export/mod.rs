//! The two forms in which `podfit export` gives the steady sizes: a diff to read, and a kustomize Component to commit.
//! Both compare a workload's declared template with the one that podfit would write.

pub mod diff;
pub mod kustomize;

use crate::report::preview::Preview;

pub fn is_changed(preview: &Preview) -> bool {
    preview.committed_template != preview.sized_template
}
