//! One round of `restore` for one pod: note what was declared, resize, wait for the kubelet, and remove the notes.

use serde_json::{Value, json};

use super::{Run, is_race};
use crate::api::annotation::Annotation;
use crate::api::{DECLARED_ANNOTATION, POD_ANNOTATIONS};
use crate::base::reason::Reason;
use crate::k8s::{Error, Write, path};
use crate::model::pod_resources::PodResources;
use crate::model::spec::PodSpec;
use crate::patch::{self, describe};
use crate::plan::refusal::Refusal;
use crate::plan::restore::PodRestoration;

impl Run<'_> {
    /// Returns whether it wrote anything.
    pub(super) async fn restore_pod(&mut self, namespace: &str, pod: &PodRestoration) -> anyhow::Result<bool> {
        let object = format!("pod/{}", pod.name);
        let is_restored = pod.present == pod.declared;
        if let Some(pending) = pod.pending.as_ref().filter(|_| is_restored) {
            self.round.is_waiting |= pending.reason != Reason::ResizeInfeasible;
            self.leave(namespace, &object, &format!("the kubelet has not applied the declared size: {pending}"));
            return Ok(false);
        }
        let has_work = is_restored || pod.note.is_some() || !pod.attempts.is_empty();
        let mut reached = &pod.present;
        if has_work && !self.refusals.contains_key(&pod.uid) && self.may_try(&pod.uid).await {
            match self.write_pod(namespace, pod).await {
                Ok(Ok(Some(resized))) => {
                    self.tell(namespace, &object, &describe(&pod.present, resized));
                    reached = resized;
                }
                Ok(Ok(None)) => {}
                Ok(Err(why)) => drop(self.refusals.insert(pod.uid.clone(), why)),
                Err(error) if is_race(&error) => {}
                Err(error @ Error::Denied(_)) => drop(self.refusals.insert(pod.uid.clone(), error.to_string())),
                Err(error) => return Err(self.session.explain(&format!("restore {object}"), &error)),
            }
            if !self.options.dry_run {
                self.round.has_written = true;
                return Ok(true);
            }
        }
        if *reached != pod.declared {
            let why = self.refusals.get(&pod.uid).cloned().or(pod.obstacle.as_ref().map(ToString::to_string));
            let why = why.unwrap_or_else(|| "the API server refuses that part".into());
            self.leave(namespace, &object, &format!("{}: {why}", describe(reached, &pod.declared)));
        }
        Ok(false)
    }

    /// The size that the pod was given, if any, or why the API server would take none.
    async fn write_pod<'a>(
        &self,
        namespace: &str,
        pod: &'a PodRestoration,
    ) -> Result<Result<Option<&'a PodResources>, String>, Error> {
        let pod_path = path("v1", Some(namespace), &["pods", &pod.name]);
        let mut version = pod.resource_version.clone();
        if pod.present == pod.declared || pod.note.is_some() {
            let mut annotations: Value = POD_ANNOTATIONS.iter().map(|key| (*key, Value::Null)).collect();
            annotations[DECLARED_ANNOTATION] = json!(pod.note.as_ref().map(Annotation::text));
            let patch = json!({"metadata": {"resourceVersion": version, "annotations": annotations}});
            // A policy engine may refuse every update of a resized pod, and that must not stop the resize.
            match self.write(Write::MergePatch, &pod_path, &patch).await {
                Ok(noted) => version = noted["metadata"]["resourceVersion"].as_str().unwrap_or_default().into(),
                Err(error) if matches!(error.code(), Some(400 | 403 | 422)) && !pod.attempts.is_empty() => {}
                Err(error) => return Err(error),
            }
        }
        let resize_path = if self.session.features.has_resize_subresource { pod_path + "/resize" } else { pod_path };
        let mut first_refusal = None;
        for attempt in &pod.attempts {
            let patch = patch::resize::patch(&pod.uid, &version, &pod.present, attempt);
            let refusal = match self.session.api_server.dry_run(Write::StrategicPatch, &resize_path, &patch).await {
                Ok(trial) => match PodSpec::resources_in(&trial).filter(|result| result != attempt) {
                    Some(result) => format!("a LimitRange would also change {}", describe(attempt, &result)),
                    None if self.options.dry_run => return Ok(Ok(Some(attempt))),
                    None => {
                        return self
                            .write(Write::StrategicPatch, &resize_path, &patch)
                            .await
                            .map(|_| Ok(Some(attempt)));
                    }
                },
                Err(Error::Denied(denial)) => match Refusal::of(&denial) {
                    Some(Refusal::Envelopes(note)) => format!("{}: this cluster cannot resize such a pod", note.reason),
                    Some(_) => denial.message,
                    None => return Err(Error::Denied(denial)),
                },
                Err(error) => return Err(error),
            };
            first_refusal.get_or_insert(refusal);
        }
        Ok(first_refusal.map_or(Ok(None), Err))
    }
}
