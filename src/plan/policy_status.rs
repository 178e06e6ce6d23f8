//! What each policy's status should say: the workloads that it matches, and whether it can be read.

use std::collections::{BTreeMap, BTreeSet};

use super::subject::{Subject, controller_of};
use crate::api::condition::Condition;
use crate::api::policy::PolicyStatus;
use crate::model::policy::Policy;
use crate::model::world::{WorkloadKey, World};
use crate::reason::Reason;
use crate::schedule::Time;

const MOST_LISTED: usize = 20;

pub struct Update {
    /// `None` for a ClusterSizingPolicy.
    pub namespace: Option<String>,
    pub name: String,
    pub status: PolicyStatus,
}

/// The statuses that differ from what is stored. Policies in namespaces that have not opted in match nothing.
pub fn updates(world: &World, now: Time) -> Vec<Update> {
    let mut matches = BTreeMap::<(Option<&str>, String), BTreeSet<String>>::new();
    for (namespace, inventory) in
        world.opted_in().filter(|(_, inventory)| world.policies_in(inventory).next().is_some())
    {
        for uid in inventory.owners() {
            let Some(controller) = controller_of(world, &WorkloadKey { namespace: namespace.into(), uid: uid.clone() })
            else {
                continue;
            };
            let Some(subject) = Subject::new(world, namespace, &controller, None) else { continue };
            for policy in &subject.policies {
                let (scope, workload) = match policy.is_cluster_wide {
                    true => (None, format!("{namespace}/{}", subject.id)),
                    false => (Some(namespace), subject.id.to_string()),
                };
                matches.entry((scope, policy.name.clone())).or_default().insert(workload);
            }
        }
    }
    let namespaced = world
        .namespaces
        .iter()
        .flat_map(|(name, inventory)| inventory.policies.values().map(move |policy| (Some(name.as_str()), policy)));
    let all = world.cluster_policies.values().map(|policy| (None, policy)).chain(namespaced);
    all.filter_map(|(scope, policy)| {
        let status = status_of(policy, matches.remove(&(scope, policy.name.clone())).unwrap_or_default(), now);
        (status != policy.status).then(|| Update {
            namespace: scope.map(String::from),
            name: policy.name.clone(),
            status,
        })
    })
    .collect()
}

fn status_of(policy: &Policy, workloads: BTreeSet<String>, now: Time) -> PolicyStatus {
    let note = match &policy.tuning {
        Ok(_) => Reason::PolicyValid.because("podfit has read the policy"),
        Err(error) => Reason::PolicyInvalid.because(error),
    };
    let previous = policy.status.conditions.as_deref().unwrap_or_default();
    PolicyStatus {
        observed_generation: Some(policy.generation),
        matched: u32::try_from(workloads.len()).ok(),
        workloads: Some(workloads.into_iter().take(MOST_LISTED).collect()),
        conditions: Some(vec![Condition::new("Valid", policy.tuning.is_ok(), note, previous, now)]),
    }
}
