//! Writes a size into a workload's pod template. `plan::persist::steps` decides each step from the objects as they are,
//! so this reads them afresh before every write, and a persist can be taken up again at any point.

use serde::Deserialize;
use serde_json::Value;

use super::{ApiServer, Error, Write, escape, path};
use crate::api::selector::{Operator, Selector};
use crate::api::size::PodSize;
use crate::api::workload_size::OpenPersist;
use crate::base::reason::{Note, Reason};
use crate::base::schedule::Time;
use crate::clock;
use crate::index::{Index, Origin};
use crate::model::json::items;
use crate::model::meta::{BuiltIn, ObjectId};
use crate::model::pod::REVISION_LABEL;
use crate::model::watched_kind::WatchedKind;
use crate::plan::persist::steps::{Situation, Step};

/// A whole persist with its undoing takes fewer. Beyond this something is fighting back, and the job pauses.
const MOST_STEPS: usize = 20;

pub struct Persist<'a> {
    pub api_server: &'a ApiServer,
    /// It supplies the pods, and is told what is read and written. Without one, the pods are listed.
    pub index: Option<&'a Index>,
    pub namespace: &'a str,
    pub workload: &'a ObjectId,
    pub open: &'a OpenPersist,
    pub declared: &'a PodSize,
    pub may_begin: bool,
}

pub enum Standing {
    /// The controller has yet to catch up. This is the deadline.
    Waits(Time),
    Ended(Result<(), Note>),
}

impl Persist<'_> {
    /// Goes as far as it can without waiting. A step that is refused on the way goes into `refusals`.
    pub async fn run(&self, refusals: &mut Vec<Note>) -> Result<Standing, Error> {
        let mut is_refused = false;
        for _ in 0..MOST_STEPS {
            let (step, is_half_done) = self.next_step(is_refused).await?;
            let is_on_workload = matches!(step, Step::PatchWorkload(_));
            let written = match step {
                Step::PatchWorkload(patch) => {
                    self.api_server.write(Write::JsonPatch, &self.path(), &patch).await.map(drop)
                }
                Step::PatchRevision(name, patch) => {
                    let plural = if self.workload.built_in() == Some(BuiltIn::Deployment) {
                        "replicasets"
                    } else {
                        "controllerrevisions"
                    };
                    let revision = path("apps/v1", Some(self.namespace), &[plural, &name]);
                    self.api_server.write(Write::JsonPatch, &revision, &patch).await.map(drop)
                }
                Step::LabelPods(patches) => self.label_pods(&patches).await,
                Step::Wait(deadline) => return Ok(Standing::Waits(deadline)),
                Step::Done(outcome) => return Ok(Standing::Ended(outcome)),
            };
            match written {
                Ok(()) => is_refused = false,
                // The object changed under the write. An index in the patch may then not even exist.
                Err(error) if error.is_not_found() || error.is_conflict() || error.is_stale_json_patch() => {}
                Err(error) if error.is_rejected() => {
                    let why = Reason::PersistRefused.because(error.to_string());
                    match (is_on_workload, is_half_done) {
                        (true, false) => return Ok(Standing::Ended(Err(why))),
                        // Nothing is left but to keep trying: the workload must not stay paused.
                        (true, true) => return Err(error),
                        (false, _) => refusals.push(why),
                    }
                    is_refused = true;
                }
                Err(error) => return Err(error),
            }
        }
        Err(Error::KeepsChanging)
    }

    /// Whether the first write would be made and accepted. It writes nothing.
    pub async fn rehearse(&self) -> Result<Result<(), Note>, Error> {
        match self.next_step(false).await?.0 {
            Step::PatchWorkload(patch) => {
                self.api_server.dry_run(Write::JsonPatch, &self.path(), &patch).await.map(|_| Ok(()))
            }
            Step::Done(outcome) => Ok(outcome),
            _ => Ok(Ok(())),
        }
    }

    fn path(&self) -> String {
        let watched_kind = WatchedKind::of_controller(self.workload);
        path(
            watched_kind.kind().0,
            Some(self.namespace),
            &[watched_kind.plural().unwrap_or_default(), &self.workload.name],
        )
    }

    /// The step that is due, and whether the workload is paused or on `OnDelete` for this persist.
    async fn next_step(&self, is_refused: bool) -> Result<(Step, bool), Error> {
        let is_gone = || Ok((Step::Done(Err(Reason::PersistInterrupted.because("the workload is gone"))), false));
        let Some(kind) = self.workload.built_in() else { return is_gone() };
        let workload = self.api_server.get(&self.path()).await?;
        self.update_index(&WatchedKind::Controllers(kind), &workload);
        if workload["metadata"]["uid"] != *self.workload.uid {
            return is_gone();
        }
        let (revisions, pods) = match kind {
            BuiltIn::Deployment => (self.children(&workload, "apps/v1", "replicasets").await?, Vec::new()),
            BuiltIn::StatefulSet | BuiltIn::DaemonSet => {
                (self.children(&workload, "apps/v1", "controllerrevisions").await?, self.pods(&workload).await?)
            }
            _ => Default::default(),
        };
        let situation = Situation {
            kind,
            open: self.open,
            declared: self.declared,
            may_begin: self.may_begin,
            workload: &workload,
            revisions: &revisions,
            pods: &pods,
            is_refused,
            now: clock::now(),
        };
        Ok((situation.next_step(), situation.is_half_done()))
    }

    fn update_index(&self, watched_kind: &WatchedKind, object: &Value) {
        if let Some(index) = self.index {
            index.apply(watched_kind, object, Origin::Reply);
        }
    }

    /// The selector only narrows the list; the owner UID decides.
    async fn children(&self, workload: &Value, api_version: &str, plural: &str) -> Result<Vec<Value>, Error> {
        let selector = Selector::deserialize(&workload["spec"]["selector"]).unwrap_or_default();
        let sets = selector.match_expressions.iter().filter(|requirement| requirement.operator == Operator::In);
        let equalities = selector.match_labels.iter().map(|(key, value)| format!("{key}={value}"));
        let terms: Vec<String> =
            equalities.chain(sets.map(|set| format!("{} in ({})", set.key, set.values.join(",")))).collect();
        let collection = path(api_version, Some(self.namespace), &[plural]);
        let list = self.api_server.get(&format!("{collection}?labelSelector={}", escape(&terms.join(",")))).await?;
        let is_owned = |child: &&Value| {
            items(&child["metadata"]["ownerReferences"]).any(|owner| owner["uid"] == *self.workload.uid)
        };
        Ok(items(&list["items"]).filter(is_owned).cloned().collect())
    }

    async fn pods(&self, workload: &Value) -> Result<Vec<(String, String, Option<String>)>, Error> {
        let Some(index) = self.index else {
            let text = |field: &Value| field.as_str().map(String::from);
            let brief = |pod: &Value| {
                let metadata = &pod["metadata"];
                Some((text(&metadata["name"])?, text(&metadata["uid"])?, text(&metadata["labels"][REVISION_LABEL])))
            };
            return Ok(self.children(workload, "v1", "pods").await?.iter().filter_map(brief).collect());
        };
        let cluster = index.cluster();
        let pods =
            cluster.namespaces.get(self.namespace).map(|namespace_state| namespace_state.pods_of(&self.workload.uid));
        Ok(pods
            .into_iter()
            .flatten()
            .map(|pod| (pod.name.clone(), pod.uid.to_string(), pod.revision.clone()))
            .collect())
    }

    async fn label_pods(&self, patches: &[(String, Value)]) -> Result<(), Error> {
        for (name, patch) in patches {
            let pod = path("v1", Some(self.namespace), &["pods", name]);
            match self.api_server.write(Write::MergePatch, &pod, patch).await {
                Ok(labelled) => self.update_index(&WatchedKind::Pods, &labelled),
                // A pod that has been replaced was made from the new template.
                Err(error) if error.is_not_found() || error.is_uid_mismatch() => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}
