//! The least limit that a container's program needs because of how it took its size at its start.

use super::SizingInput;
use crate::api::policy::Runtime;
use crate::base::quantity::Quantity;
use crate::base::reason::{Note, Reason};
use crate::base::resources::{PerResource, Resource, Side};
use crate::model::pod_resources::Container;
use crate::model::program::Heap;

/// With less of either, the JVM takes the machine for a small one, and picks the serial collector.
const JVM_SERVER_CLASS: PerResource<Quantity> =
    PerResource { cpu: Quantity::from_millis(2000), memory: Quantity::from_millis(1792 * Quantity::MIB.millis()) };

/// Whether the program sizes itself by this limit, whatever that is.
pub fn follows_limit(input: &SizingInput<'_>, container: &Container, resource: Resource) -> bool {
    match resource {
        Resource::Cpu => container.program.reads((resource, Side::Limit)),
        Resource::Memory => container.program.heap(input.settings.runtime(&container.name)) == Heap::FollowsLimit,
    }
}

/// This only keeps a limit from falling. One that the user has set too low is theirs.
pub fn least_limit(
    input: &SizingInput<'_>,
    container: &Container,
    resource: Resource,
    declared: Option<Quantity>,
) -> Option<Quantity> {
    if follows_limit(input, container, resource) {
        // A running container may have started at any limit that it has had.
        let running = container.resources.limits[resource].filter(|_| input.constraints.may_have_started());
        return declared.max(running);
    }
    let (program, setting) = (&container.program, input.settings.runtime(&container.name));
    let declared = declared.or_else(|| input.declared.envelope?.limits[resource])?;
    let for_heap = match program.heap(setting) {
        // A quarter more, and room for stacks, code and buffers.
        Heap::Fixed(heap) if resource == Resource::Memory => Some(heap.scale_up(5, 4) + Quantity::MIB.times(128)),
        _ => None,
    };
    let is_server_class = program.runtime(setting) == Runtime::Jvm && declared >= JVM_SERVER_CLASS[resource];
    let for_collector = is_server_class.then_some(JVM_SERVER_CLASS[resource]);
    for_heap.max(for_collector).map(|least| least.min(declared))
}

/// Why [`least_limit`] keeps a limit up.
pub fn note(input: &SizingInput<'_>, container: &Container, resource: Resource) -> Note {
    let name = &container.name;
    if !follows_limit(input, container, resource) {
        let detail = format!("{name} keeps the {resource} limit that its runtime needs for its heap and its collector");
        Reason::RuntimeMinimum.because(detail)
    } else if resource == Resource::Memory {
        Reason::HeapFollowsLimit.because(format!("{name} sizes its heap by its memory limit, so that is not lowered"))
    } else {
        Reason::FeedsEnvironment
            .because(format!("{name} reads its {resource} limit as it starts, so that is not lowered"))
    }
}
