//! `podfit doctor`: checks that the cluster suits podfit, and that an installed podfit works. It changes nothing. Each
//! check passes, warns or fails, and one that does not pass comes with its fix.

mod access;
mod hosting;
mod install;
mod platform;
mod sizing;

use std::fmt::Write;

use anyhow::ensure;
use serde::Serialize;
use serde_json::Value;

use super::connect::{Connection, Session};
use super::output::{BAD, DOUBTFUL, GOOD, List, Output, count, plain, progress, styled};
use crate::k8s::{Error, path};
use crate::model::watched_kind::WatchedKind;

#[derive(clap::Args)]
pub struct Options {
    /// The namespace that podfit is installed in
    #[arg(long, value_name = "NAME", default_value = "podfit-system")]
    podfit_namespace: String,
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    output: Output,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "UPPERCASE")]
enum Verdict {
    Pass,
    Warn,
    Fail,
}

#[derive(Debug, Serialize)]
struct Finding {
    result: Verdict,
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    fix: Option<String>,
}

#[derive(Serialize)]
struct Item {
    check: &'static str,
    #[serde(flatten)]
    finding: Finding,
}

/// An error means that the check could not be made.
type Checked = Result<Finding, Error>;

fn pass(message: impl Into<String>) -> Checked {
    Ok(Finding { result: Verdict::Pass, message: message.into(), fix: None })
}

fn warn(message: impl Into<String>, fix: impl Into<String>) -> Checked {
    Ok(Finding { result: Verdict::Warn, message: message.into(), fix: Some(fix.into()) })
}

fn fail(message: impl Into<String>, fix: impl Into<String>) -> Checked {
    Ok(Finding { result: Verdict::Fail, message: message.into(), fix: Some(fix.into()) })
}

/// What several checks need.
struct Context<'a> {
    session: &'a Session,
    podfit_namespace: &'a str,
    /// podfit's Deployment, unless it runs outside the cluster.
    deployment: Result<Option<Value>, Error>,
}

impl Context<'_> {
    async fn find(&self, path: &str) -> Result<Option<Value>, Error> {
        match self.session.api_server.get(path).await {
            Err(error) if error.code() == Some(404) => Ok(None),
            reply => reply.map(Some),
        }
    }

    async fn list(&self, path: &str) -> Result<Vec<Value>, Error> {
        let mut all = Vec::new();
        self.session.api_server.for_each(path, |object| all.push(object.clone())).await.map(|()| all)
    }

    fn pod_spec(&self) -> &Value {
        self.deployment
            .iter()
            .flatten()
            .next()
            .map_or(&Value::Null, |deployment| &deployment["spec"]["template"]["spec"])
    }

    fn has_flag(&self, flag: &str) -> bool {
        let arguments = self.pod_spec()["containers"][0]["args"].as_array().into_iter().flatten();
        arguments.filter_map(Value::as_str).any(|argument| argument.split('=').next() == Some(flag))
    }

    fn see_logs(&self) -> String {
        format!("see `kubectl logs deploy/podfit -n {}`", self.podfit_namespace)
    }
}

pub async fn run(options: &Options) -> anyhow::Result<()> {
    let session = options.connection.open().await?;
    let spinner = progress("Checking");
    let podfit_namespace = &options.podfit_namespace;
    let mut context = Context { session: &session, podfit_namespace, deployment: Ok(None) };
    context.deployment = context.find(&path("apps/v1", Some(podfit_namespace), &["deployments", "podfit"])).await;
    let is_installed = !matches!(session.api_server.discover(&WatchedKind::WorkloadSizes).await, Ok(None));

    let pods = platform::some_pods(&context).await;
    let mut checked = vec![
        ("version", platform::version(session.features)),
        ("resize", platform::resize(&context, &pods).await),
        ("pod-level-resize", platform::pod_level_resize(&context, &pods).await),
        ("cgroup", platform::cgroup(&context).await),
        ("usage", sizing::usage(&context, is_installed).await),
        ("installed", install::installed(&context, is_installed).await),
    ];
    if is_installed {
        let namespaces = context.list(&path("v1", None, &["namespaces"])).await;
        checked.extend([
            ("rbac", access::check(&context).await),
            ("certificate", install::certificate(&context).await),
            ("leader", install::leader(&context).await),
            ("records", install::records(&context).await),
            ("agent", install::agent(&context).await),
            ("namespaces", sizing::labels(&context, &namespaces)),
            ("webhook", sizing::webhook(&context, &namespaces).await),
        ]);
        checked.extend(hosting::karpenter(&context).await.transpose().map(|outcome| ("karpenter", outcome)));
    }
    drop(spinner);

    let items: Vec<Item> =
        checked.into_iter().map(|(check, outcome)| Item { check, finding: outcome.unwrap_or_else(unknown) }).collect();
    options.output.print(&List { items: &items }, |_| text(&items))?;
    let failed = items.iter().filter(|item| item.finding.result == Verdict::Fail).count();
    ensure!(failed == 0, "{} failed; each has its fix above", count(failed, "check"));
    Ok(())
}

/// What is unknown never changes the exit code.
fn unknown(error: Error) -> Finding {
    let fix = if error.code() == Some(403) { "run it again as an administrator" } else { "run it again" };
    Finding { result: Verdict::Warn, message: format!("could not be checked: {error}"), fix: Some(fix.into()) }
}

fn text(items: &[Item]) -> String {
    let width = items.iter().map(|item| item.check.len()).max().unwrap_or(0);
    let mut text = String::new();
    for Item { check, finding } in items {
        let verdict = match finding.result {
            Verdict::Pass => styled(GOOD, "PASS"),
            Verdict::Warn => styled(DOUBTFUL, "WARN"),
            Verdict::Fail => styled(BAD, "FAIL"),
        };
        writeln!(text, "{verdict}   {check:width$}   {}", plain(&finding.message)).ok();
        if let Some(fix) = &finding.fix {
            writeln!(text, "       {:width$}   fix: {}", "", plain(fix)).ok();
        }
    }
    text
}
