//! An index of policies or autoscalers by the name of the workload that they point at. A namespace may have one for
//! every workload, so an admission request must not have to scan them all.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use smallvec::SmallVec;
use smol_str::SmolStr;

/// How many may name one workload, and how many may name none. Every workload is checked against the latter.
pub const MOST_PEERS: usize = 500;

pub trait HasTarget {
    fn name(&self) -> &str;

    /// `None` if it may mean a workload of any name.
    fn target_name(&self) -> Option<&str>;
}

#[derive(Debug)]
pub struct Targeting<T> {
    all: BTreeMap<String, Arc<T>>,
    by_target: HashMap<SmolStr, Peers<T>>,
    general: Peers<T>,
}

/// In order of name. There is mostly one, which is then found without following a pointer.
type Peers<T> = SmallVec<[Arc<T>; 2]>;

impl<T> Default for Targeting<T> {
    fn default() -> Self {
        Self { all: BTreeMap::new(), by_target: HashMap::default(), general: Peers::new() }
    }
}

impl<T: HasTarget> Targeting<T> {
    /// Stores or removes a value, and returns the previous one.
    pub fn set(&mut self, name: &str, value: Option<T>) -> Option<Arc<T>> {
        let previous = self.all.remove(name);
        if let Some(previous) = &previous {
            let peers = self.peers_of(previous);
            peers.retain(|peer| !Arc::ptr_eq(peer, previous));
            if peers.is_empty()
                && let Some(target) = previous.target_name()
            {
                self.by_target.remove(target);
            }
        }
        if let Some(value) = value.map(Arc::new) {
            let peers = self.peers_of(&value);
            peers.insert(peers.partition_point(|peer| peer.name() < value.name()), value.clone());
            self.all.insert(name.into(), value);
        }
        previous
    }

    fn peers_of(&mut self, value: &T) -> &mut Peers<T> {
        match value.target_name() {
            Some(target) => self.by_target.entry(target.into()).or_default(),
            None => &mut self.general,
        }
    }

    /// Those that name `target`, whatever kind they give it, and those that name nothing.
    pub fn candidates(&self, target: &str) -> impl Iterator<Item = &T> + use<'_, T> {
        self.shared_candidates(target).map(Arc::as_ref)
    }

    pub fn shared_candidates(&self, target: &str) -> impl Iterator<Item = &Arc<T>> + use<'_, T> {
        self.by_target.get(target).into_iter().flatten().take(MOST_PEERS).chain(self.general.iter().take(MOST_PEERS))
    }

    /// Whether some of the candidates for `target` are left out.
    pub fn is_overfull(&self, target: &str) -> bool {
        self.general.len() > MOST_PEERS || self.by_target.get(target).is_some_and(|peers| peers.len() > MOST_PEERS)
    }

    pub fn get(&self, name: &str) -> Option<&T> {
        self.all.get(name).map(Arc::as_ref)
    }

    pub fn values(&self) -> impl Iterator<Item = &T> + Clone {
        self.all.values().map(Arc::as_ref)
    }

    pub fn len(&self) -> usize {
        self.all.len()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::policy;
    use crate::model::policy::Policy;

    #[test]
    fn a_policy_is_found_only_under_its_present_target() {
        let mut all = Targeting::<Policy>::default();
        for (name, target) in
            [("b", Some("web")), ("a", Some("db")), ("c", None), ("d", Some("web")), ("a", Some("web"))]
        {
            all.set(name, Some(policy(name, &json!({"target": {"name": target}}))));
        }
        all.set("d", None);
        let found = |target| all.candidates(target).map(HasTarget::name).collect::<String>();
        assert_eq!([found("web"), found("db")], ["abc", "c"]);
    }
}
