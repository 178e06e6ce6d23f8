//! Finds the workloads that names like `deploy/web` or `deployment web` stand for. It takes the spellings that kubectl
//! takes, and suggests the nearest name after a typo.

use anyhow::{anyhow, bail};

use super::Snapshot;
use crate::model::cluster_state::WorkloadKey;
use crate::model::meta::{BuiltIn, ObjectId, group_of};
use crate::plan;
use crate::report::workload::NamedWorkload;

/// A name further off than this is no typo.
const MOST_TYPOS: usize = 2;

/// Reads `deploy`, `Deployment`, `deployments.apps` and the like.
pub fn built_in_kind(word: &str) -> Option<BuiltIn> {
    BuiltIn::ALL.into_iter().find(|kind| {
        let short = match kind {
            BuiltIn::Deployment => "deploy",
            BuiltIn::ReplicaSet => "rs",
            BuiltIn::StatefulSet => "sts",
            BuiltIn::DaemonSet => "ds",
            BuiltIn::CronJob => "cj",
            BuiltIn::Job => "job",
        };
        let (api_version, name, _) = kind.names();
        word.eq_ignore_ascii_case(short) || spells(word, name, group_of(api_version))
    })
}

pub fn is_pod(word: &str) -> bool {
    word == "po" || spells(word, "Pod", "")
}

fn spells(word: &str, kind: &str, group: &str) -> bool {
    let (word, kind) = (word.to_ascii_lowercase(), kind.to_ascii_lowercase());
    let (word, given_group) = word.split_once('.').unwrap_or((&word, group));
    given_group == group && word.strip_prefix(&kind).is_some_and(|ending| ["", "s", "es"].contains(&ending))
}

fn is_kind_of(word: &str, id: &ObjectId) -> bool {
    spells(word, &id.kind, id.group()) || built_in_kind(word).is_some_and(|kind| id.built_in() == Some(kind))
}

/// Every workload if there are no names.
pub fn resolve(snapshot: &Snapshot, names: &[String]) -> anyhow::Result<Vec<NamedWorkload>> {
    let found = plan::workload::workloads(&snapshot.cluster).map(|(key, id, labels)| NamedWorkload { key, id, labels });
    let mut all: Vec<NamedWorkload> = found.collect();
    all.sort_by_cached_key(|workload| (workload.key.namespace.clone(), workload.to_string()));
    let is_kind = |word: &str| {
        is_pod(word) || built_in_kind(word).is_some() || all.iter().any(|workload| is_kind_of(word, &workload.id))
    };
    let is_name = |word: &str| all.iter().any(|workload| workload.id.name == word);
    let (kind, names) = match names {
        [first, rest @ ..] if is_kind(first) && !(rest.is_empty() && is_name(first)) => (Some(first.as_str()), rest),
        _ => (None, names),
    };
    let mut meant = Vec::new();
    for name in names {
        let (kind, name) = name.split_once('/').map_or((kind, name.as_str()), |(kind, name)| (Some(kind), name));
        meant.extend(match kind {
            Some(kind) if is_pod(kind) => of_pod(snapshot, &all, name)?,
            _ => named(snapshot, &all, kind, name)?,
        });
    }
    all.retain(|workload| match names {
        [] => kind.is_none_or(|kind| is_pod(kind) || is_kind_of(kind, &workload.id)),
        _ => meant.contains(&workload.key),
    });
    Ok(all)
}

fn named(
    snapshot: &Snapshot,
    all: &[NamedWorkload],
    kind: Option<&str>,
    name: &str,
) -> anyhow::Result<Vec<WorkloadKey>> {
    let is_of_kind = |workload: &NamedWorkload| kind.is_none_or(|kind| is_kind_of(kind, &workload.id));
    let found: Vec<&NamedWorkload> =
        all.iter().filter(|workload| workload.id.name == name && is_of_kind(workload)).collect();
    if let Some([one, other]) = found.array_windows().find(|[one, other]| one.key.namespace == other.key.namespace) {
        bail!("{name} could be {one} or {other}; write one of those");
    }
    if !found.is_empty() {
        return Ok(found.into_iter().map(|workload| workload.key.clone()).collect());
    }
    let typos = |workload: &&NamedWorkload| strsim::damerau_levenshtein(name, &workload.id.name);
    let nearest = all.iter().min_by_key(|workload| (typos(workload), !is_of_kind(workload)));
    let fix = match nearest.filter(|nearest| typos(nearest) <= MOST_TYPOS) {
        Some(nearest) => format!("did you mean {nearest}?"),
        None => "check its name with `kubectl get`, and its namespace with -n".into(),
    };
    let written = kind.map_or(name.into(), |kind| format!("{kind}/{name}"));
    bail!("there is no workload {written} in {}; {fix}", snapshot.place())
}

fn of_pod(snapshot: &Snapshot, all: &[NamedWorkload], name: &str) -> anyhow::Result<Vec<WorkloadKey>> {
    let mut namespace_states = snapshot.cluster.namespaces.values();
    let found = namespace_states
        .find_map(|namespace_state| Some((namespace_state, namespace_state.pods().find(|pod| pod.name == name)?)));
    let missing = || anyhow!("there is no pod {name} in {}; `kubectl get pods` lists them", snapshot.place());
    let (namespace_state, pod) = found.ok_or_else(missing)?;
    let owner = pod.owner.as_ref().map(|owner| namespace_state.workload_of(&owner.uid));
    match all.iter().find(|workload| Some(&workload.key.uid) == owner) {
        Some(workload) => Ok(vec![workload.key.clone()]),
        None => bail!("pod {name} belongs to no workload that podfit sizes; name a Deployment or the like"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kind_is_known_by_every_name_that_kubectl_has_for_it() {
        for word in ["sts", "statefulset", "StatefulSet", "statefulsets", "statefulsets.apps"] {
            assert_eq!(built_in_kind(word), Some(BuiltIn::StatefulSet), "{word}");
        }
        for word in ["", "stateful", "statefulsets.apps.kruise.io", "web"] {
            assert_eq!(built_in_kind(word), None, "{word}");
        }
    }
}
