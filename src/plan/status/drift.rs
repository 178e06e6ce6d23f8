//! A measured recommendation moves a little with every sample, which must not cost a write.

use crate::api::size::ByContainer;
use crate::api::workload_size::Recommendation;

/// `fresh`, with each stored recommendation that it is within a tenth of.
pub fn without_drift(
    fresh: &ByContainer<Recommendation>,
    stored: &ByContainer<Recommendation>,
) -> ByContainer<Recommendation> {
    fresh.filter_map(|name, resource, new| {
        let old = stored.get(name, resource);
        let near = old.filter(|old| old.request.distance(new.request) <= old.request.scale_down(1, 10));
        Some(near.unwrap_or(new).clone())
    })
}
