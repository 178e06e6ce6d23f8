//! One round of `podfit restore` for one pod. Over several rounds it annotates the pod with what was declared, resizes
//! it, waits for the kubelet, and removes podfit's annotations.

use super::{Run, is_race};
use crate::api::annotation::Annotation;
use crate::api::{DECLARED_ANNOTATION, POD_ANNOTATIONS};
use crate::base::reason::Reason;
use crate::k8s::Error;
use crate::k8s::pod_resize::{DryRun, PodApi};
use crate::model::pod_resources::PodResources;
use crate::patch::describe;
use crate::plan::refusal::Refusal;
use crate::plan::restore::PodRestoration;

enum Outcome<'a> {
    Resized(&'a PodResources),
    /// There was no resize to try.
    NotResized,
    /// Why the API server would not take the most complete of the resizes. It took none of the others either.
    Refused(String),
}

impl Run<'_> {
    /// Returns whether it wrote anything.
    pub(super) async fn restore_pod(&mut self, namespace: &str, pod: &PodRestoration) -> anyhow::Result<bool> {
        let object = format!("pod/{}", pod.name);
        let is_restored = pod.present == pod.declared;
        if is_restored && let Some(pending) = &pod.pending {
            self.round.is_waiting |= pending.reason != Reason::ResizeInfeasible;
            self.leave(namespace, &object, &format!("the kubelet has not applied the declared size: {pending}"));
            return Ok(false);
        }
        let has_work = is_restored || pod.note.is_some() || !pod.attempts.is_empty();
        let mut reached = &pod.present;
        if has_work && !self.refusals.contains_key(&pod.uid) && self.may_try(&pod.uid).await {
            match self.write_pod(namespace, pod).await {
                Ok(Outcome::Resized(resized)) => {
                    self.tell(namespace, &object, &describe(&pod.present, resized));
                    reached = resized;
                }
                Ok(Outcome::NotResized) => {}
                Ok(Outcome::Refused(why)) => drop(self.refusals.insert(pod.uid.clone(), why)),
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

    async fn write_pod<'a>(&self, namespace: &str, pod: &'a PodRestoration) -> Result<Outcome<'a>, Error> {
        let pod_api = PodApi {
            api_server: &self.session.api_server,
            index: None,
            features: self.session.features,
            namespace,
            name: &pod.name,
            uid: &pod.uid,
        };
        let mut version = pod.resource_version.clone();
        if pod.present == pod.declared || pod.note.is_some() {
            match self.annotate_pod(&pod_api, pod).await {
                Ok(new_version) => version = new_version,
                // A policy engine may refuse every update of a resized pod, and that must not stop the resize.
                Err(error) if error.is_rejected() && !pod.attempts.is_empty() => {}
                Err(error) => return Err(error),
            }
        }
        let mut first_refusal = None;
        for attempt in &pod.attempts {
            let refusal = match pod_api.dry_run_resize(&version, &pod.present, attempt).await {
                Ok(DryRun::AsAsked { .. }) => {
                    if !self.options.dry_run {
                        pod_api.resize(&version, &pod.present, attempt).await?;
                    }
                    return Ok(Outcome::Resized(attempt));
                }
                Ok(DryRun::Altered(result)) => format!("a LimitRange would also change {}", describe(attempt, &result)),
                Err(Error::Denied(denial)) => match Refusal::of(&denial) {
                    Some(Refusal::Envelopes(note)) => format!("{}: this cluster cannot resize such a pod", note.reason),
                    Some(_) => denial.message,
                    None => return Err(Error::Denied(denial)),
                },
                Err(error) => return Err(error),
            };
            first_refusal.get_or_insert(refusal);
        }
        Ok(first_refusal.map_or(Outcome::NotResized, Outcome::Refused))
    }

    /// Removes podfit's annotations, apart from what was declared while that is still needed. Returns the pod's version.
    async fn annotate_pod(&self, pod_api: &PodApi<'_>, pod: &PodRestoration) -> Result<String, Error> {
        let others = POD_ANNOTATIONS.iter().filter(|key| **key != DECLARED_ANNOTATION);
        let mut annotations: Vec<_> = others.map(|key| (*key, None)).collect();
        annotations.push((DECLARED_ANNOTATION, pod.note.as_ref().map(Annotation::text)));
        if self.options.dry_run {
            pod_api.dry_run_annotate(&pod.resource_version, &annotations).await?;
            return Ok(pod.resource_version.clone());
        }
        pod_api.annotate(Some(&pod.resource_version), &annotations).await
    }
}
