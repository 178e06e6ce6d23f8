//! What each policy's status should say: the workloads that it matches, and whether it can be read.

use std::collections::{BTreeMap, BTreeSet};

use super::workload::{Workload, controller_of};
use crate::api::condition::{Condition, ConditionType, Verdict};
use crate::api::policy::PolicyStatus;
use crate::base::reason::Reason;
use crate::base::schedule::Time;
use crate::model::cluster_state::{ClusterState, WorkloadKey};
use crate::model::policy::Policy;

const MOST_LISTED: usize = 20;

pub struct Update {
    /// `None` for a ClusterSizingPolicy.
    pub namespace: Option<String>,
    pub name: String,
    pub status: PolicyStatus,
}

/// The statuses that differ from what is stored. Policies in namespaces that have not opted in match nothing.
pub fn updates(cluster: &ClusterState, now: Time) -> Vec<Update> {
    let mut matches = BTreeMap::<(Option<&str>, String), BTreeSet<String>>::new();
    for (namespace, namespace_state) in
        cluster.opted_in().filter(|(_, namespace_state)| cluster.policies_in(namespace_state).next().is_some())
    {
        for uid in namespace_state.owners() {
            let Some(controller) =
                controller_of(cluster, &WorkloadKey { namespace: namespace.into(), uid: uid.clone() })
            else {
                continue;
            };
            let Some(workload) = Workload::new(cluster, namespace, &controller, None) else { continue };
            for policy in &workload.policies {
                let (scope, label) = match policy.is_cluster_wide {
                    true => (None, format!("{namespace}/{}", workload.id)),
                    false => (Some(namespace), workload.id.to_string()),
                };
                matches.entry((scope, policy.name.clone())).or_default().insert(label);
            }
        }
    }
    let namespaced = cluster.namespaces.iter().flat_map(|(name, namespace_state)| {
        namespace_state.policies.values().map(move |policy| (Some(name.as_str()), policy))
    });
    let all = cluster.cluster_policies.values().map(|policy| (None, &**policy)).chain(namespaced);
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
    let verdict = match &policy.tuning {
        Ok(_) => Verdict::yes(Reason::PolicyValid.because("podfit has read the policy")),
        Err(error) => Verdict::no(Reason::PolicyInvalid.because(error)),
    };
    let previous = policy.status.conditions.as_deref().unwrap_or_default();
    PolicyStatus {
        observed_generation: Some(policy.generation),
        matched: u32::try_from(workloads.len()).ok(),
        workloads: Some(workloads.into_iter().take(MOST_LISTED).collect()),
        conditions: Some(vec![Condition::new(ConditionType::Valid, verdict, previous, now)]),
    }
}
