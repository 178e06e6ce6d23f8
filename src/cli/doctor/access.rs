//! Whether podfit's account has the permissions that it needs. It asks the API server about each with a
//! SubjectAccessReview.

use serde_json::json;

use super::{Checked, Context, fail, pass};
use crate::k8s::{Error, Write, path};
use crate::model::meta::group_of;
use crate::model::watched_kind::WatchedKind;

/// A verb, an API group, and a resource or `resource/subresource`.
type Permission<'a> = (&'a str, &'a str, &'a str);

const TO_RECOMMEND: [Permission<'_>; 9] = [
    ("create", "podfit.dev", "workloadsizes"),
    ("patch", "podfit.dev", "workloadsizes"),
    ("delete", "podfit.dev", "workloadsizes"),
    ("get", "podfit.dev", "usagecheckpoints"),
    ("list", "podfit.dev", "usagecheckpoints"),
    ("create", "podfit.dev", "usagecheckpoints"),
    ("patch", "podfit.dev", "usagecheckpoints"),
    ("delete", "podfit.dev", "usagecheckpoints"),
    ("create", "", "events"),
];
const TO_RESIZE: [Permission<'_>; 2] = [("patch", "", "pods"), ("patch", "", "pods/resize")];
/// The chart has a switch for each of these.
const OPTIONAL: [(&str, Permission<'_>); 2] =
    [("persist", ("patch", "apps", "deployments")), ("eviction", ("create", "", "pods/eviction"))];

pub async fn check(context: &Context<'_>) -> Checked {
    let account = context.deployment.clone()?.and(context.pod_spec()["serviceAccountName"].as_str());
    let watched_kinds: Vec<WatchedKind> = WatchedKind::standard().collect();
    let to_watch = watched_kinds.iter().flat_map(|watched_kind| {
        let group = group_of(watched_kind.kind().0);
        let plural = watched_kind.plural().unwrap_or_default();
        [("list", group, plural), ("watch", group, plural)]
    });
    let resizes = !context.has_flag("--no-webhook");
    let mut needed: Vec<Permission<'_>> = to_watch.chain(TO_RECOMMEND).collect();
    if resizes {
        needed.extend(TO_RESIZE);
    }
    let answers =
        futures::future::try_join_all(needed.iter().map(|permission| is_allowed(context, account, *permission)))
            .await?;

    let who =
        account.map_or("you (podfit has no Deployment here)".into(), |name| format!("the service account {name}"));
    let missing = needed.iter().zip(answers).filter(|(_, is_allowed)| !is_allowed);
    let missing: Vec<String> = missing.map(|((verb, _, resource), _)| format!("{verb} {resource}")).collect();
    if !missing.is_empty() {
        return fail(
            format!("{who} may not {}", missing.join(", ")),
            "apply podfit's ClusterRole and its binding again",
        );
    }
    if !resizes {
        return pass(format!("{who} may only recommend"));
    }
    let may_persist = is_allowed(context, account, ("patch", "apps", "deployments")).await?;
    if may_persist && !is_allowed(context, account, ("patch", "apps", "controllerrevisions")).await? {
        let message =
            format!("{who} may not patch controllerrevisions, so a persist would break `kubectl rollout undo`");
        return fail(message, "apply podfit's ClusterRole again");
    }
    let mut abilities = vec!["may recommend and resize".to_owned()];
    for (feature, permission) in OPTIONAL {
        let state = if is_allowed(context, account, permission).await? { "on" } else { "off" };
        abilities.push(format!("{feature} is {state}"));
    }
    pass(format!("{who} {}", abilities.join("; ")))
}

/// In every namespace. With no `account`, it asks about whoever runs the command.
async fn is_allowed(
    context: &Context<'_>,
    account: Option<&str>,
    (verb, group, resource): Permission<'_>,
) -> Result<bool, Error> {
    let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
    let attributes = json!({"verb": verb, "group": group, "resource": resource, "subresource": subresource});
    let mut review = json!({"spec": {"resourceAttributes": attributes}});
    if let Some(name) = account {
        let namespace = context.podfit_namespace;
        review["spec"]["user"] = format!("system:serviceaccount:{namespace}:{name}").into();
        review["spec"]["groups"] =
            json!(["system:authenticated", "system:serviceaccounts", format!("system:serviceaccounts:{namespace}")]);
    }
    let reviews = if account.is_some() { "subjectaccessreviews" } else { "selfsubjectaccessreviews" };
    let reviews = path("authorization.k8s.io/v1", None, &[reviews]);
    Ok(context.session.api_server.write(Write::Create, &reviews, &review).await?["status"]["allowed"] == true)
}
