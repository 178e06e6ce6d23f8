//! Signing in to each cloud's store, in front of a real Prometheus.

use std::process::Command;
use std::{fs, thread};

use super::history_only::{Namespaces, assert_backfills_once_and_lowers_nothing_on_a_fault};
use super::stand_ins::{StandIns, Variables, assert_fails_with};
use crate::prometheus::history::*;
use crate::prometheus::server::Prometheus;
use crate::support::podfit::Turn;
use crate::support::prelude::*;

const WORKSPACE: &str = "/workspaces/ws-1 --prometheus-auth aws --prometheus-aws-region eu-west-1";
const CLOUDWATCH: &str = "/cloudwatch --prometheus-auth aws --prometheus-aws-region eu-west-1 \
                          --prometheus-aws-service monitoring --prometheus-labels cloudwatch";
const GOOGLE: &str = "/v1/projects/project/location/global/prometheus --prometheus-auth google";
const AZURE: &str = "/azure --prometheus-auth azure";
const FROM_ENVIRONMENT: &str = "--prometheus-credentials environment";

/// What EKS sets for a service account that is annotated with a role.
fn aws_role(stand_ins: &StandIns) -> Variables {
    vec![
        ("AWS_ROLE_ARN", "arn:aws:iam::111122223333:role/podfit".into()),
        ("AWS_WEB_IDENTITY_TOKEN_FILE", stand_ins.file("pod-token", "s3cr3t-pod-token\n")),
    ]
}

/// `variables`, with one set anew.
fn but(variables: &Variables, name: &'static str, value: &str) -> Variables {
    [&variables[..], &[(name, value.into())]].concat()
}

/// The key file of a Google service account. The stand-in knows the public half of the one named `google`.
fn google_key(stand_ins: &StandIns, name: &str) -> Variables {
    let script =
        format!("openssl genpkey -algorithm RSA -out {name} && openssl pkey -in {name} -pubout -out {name}.pub");
    assert!(
        Command::new("sh").args(["-c", &script]).current_dir(stand_ins.path("")).output().unwrap().status.success()
    );
    let key = json!({
        "type": "service_account", "client_email": "podfit@project.iam.gserviceaccount.com",
        "private_key": fs::read_to_string(stand_ins.path(name)).unwrap(),
        "token_uri": format!("{}/google/token", stand_ins.url),
    });
    vec![("GOOGLE_APPLICATION_CREDENTIALS", stand_ins.file(&format!("{name}.json"), &key.to_string()))]
}

/// Six hours of `db`, whose second pod only its owner tells. The namespace `wide` has the same under CloudWatch's
/// labels, with more pods than fit in one of its replies.
fn history() -> History {
    let mut history = History::new("shop");
    let (hours, minutes) = (-7 * HOUR..-HOUR, -2 * HOUR..-2 * HOUR + 5 * MINUTE);
    history.steady(&app("db-0"), hours.clone(), 0.3, 200.0);
    history.steady(&app("db-adopted"), hours.clone(), 0.5, 300.0);
    history.owner("kube_pod_owner", r#"pod="db-adopted""#, hours.clone(), "StatefulSet", "db");
    history.namespace = "wide".into();
    for n in 0..=520 {
        let pod = format!("db-adopted-{n}");
        let labels = [("namespace", "wide"), ("pod", &pod), ("container", "app"), ("cluster", "prod")]
            .map(|(label, value)| format!("resource_k8s_{label}_name={value:?}"));
        let during = if n == 0 { hours.clone() } else { minutes.clone() };
        history.steady(&labels.join(","), during.clone(), 0.3, 200.0 + f64::from(n));
        history.owner("kube_pod_owner", &format!("pod={pod:?},{}", labels[3]), during, "StatefulSet", "db");
    }
    history
}

#[test]
#[ignore = "needs `make test-programs`"]
fn each_sign_in_reads_what_prometheus_has_and_each_refusal_is_named() {
    let prometheus = Prometheus::start(&history(), json!({}), &[]);
    let stand_ins = &StandIns::start(&prometheus.url());
    let backtest_at = |url: &str, variables: &Variables, namespace: &str| {
        let range = "--workload statefulset/db --since 8h --min-history 1h --prometheus-rate 100";
        stand_ins.run(variables, &format!("backtest {range} -n {namespace} --prometheus-url {url}"))
    };
    let backtest = |store: &str, variables: &Variables, namespace: &str| {
        backtest_at(&format!("{}{store}", stand_ins.url), variables, namespace)
    };

    let (none, role) = (Variables::new(), aws_role(stand_ins));
    let (pod_token, wrong_token) = (role[1].1.clone(), stand_ins.file("wrong-token", "s3cr3t-of-another-pod"));
    let pod_identity = vec![
        ("AWS_CONTAINER_CREDENTIALS_FULL_URI", format!("{}/v1/credentials", stand_ins.url)),
        ("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", pod_token.clone()),
    ];
    let aws_key = vec![("AWS_ACCESS_KEY_ID", "AKIAUSER".into()), ("AWS_SECRET_ACCESS_KEY", "s3cr3t-user-key".into())];
    let azure_app = vec![("AZURE_TENANT_ID", "tenant".into()), ("AZURE_CLIENT_ID", "client".into())];
    let azure_identity = but(&azure_app, "AZURE_FEDERATED_TOKEN_FILE", &pod_token);
    let azure_secret = but(&azure_app, "AZURE_CLIENT_SECRET", "s3cr3t+client&secret");
    let [aws_by_key, google_by_key, azure_by_key] =
        [WORKSPACE, GOOGLE, AZURE].map(|store| format!("{store} {FROM_ENVIRONMENT}"));

    let direct = backtest_at(&prometheus.url(), &none, "shop").ok();
    assert!(direct.contains("shop/db/app"), "{direct}");
    for (store, variables, sign_ins) in [
        (WORKSPACE, &role, 1),
        (WORKSPACE, &pod_identity, 1),
        (&aws_by_key, &aws_key, 0),
        (GOOGLE, &none, 1),
        (&google_by_key, &google_key(stand_ins, "google"), 1),
        (AZURE, &azure_identity, 1),
        (&azure_by_key, &azure_secret, 1),
    ] {
        let before = stand_ins.events("sign-in").len();
        assert_eq!(backtest(store, variables, "shop").ok(), direct, "{store} {variables:?}");
        assert_eq!(stand_ins.events("sign-in").len() - before, sign_ins, "{store} {variables:?}");
    }

    // A reply that is cut gives every row in the end, as one that is not cut does.
    let plain_names = ["namespace", "pod", "container"].map(|label| format!("{label}=resource_k8s_{label}_name"));
    let uncut = format!("{} --sizes uncut --prometheus-labels {}", prometheus.url(), plain_names.join(","));
    let cut = format!("{CLOUDWATCH} --sizes cut --prometheus-matcher @resource.k8s.cluster.name=prod");
    assert_eq!(backtest(&cut, &role, "wide").ok(), backtest_at(&uncut, &none, "wide").ok());
    let rows = ["cut", "uncut"].map(|name| fs::read_to_string(stand_ins.path(name)).unwrap().lines().count());
    assert!(rows[0] == rows[1] && rows[0] > 520 && stand_ins.events("cut").len() >= 3, "{rows:?}");

    // No source stands in for the one that was asked for.
    let events = stand_ins.events("").len();
    for (store, variables, cause) in [
        (WORKSPACE, &aws_key, "EKS has given this process no identity"),
        (&aws_by_key, &role, "AWS_ACCESS_KEY_ID"),
        (&google_by_key, &none, "GOOGLE_APPLICATION_CREDENTIALS"),
        (&google_by_key, &but(&none, "GOOGLE_APPLICATION_CREDENTIALS", &pod_token), "not the JSON key"),
        (AZURE, &azure_secret, "AKS has given this process no identity"),
        (&azure_by_key, &azure_identity, "AZURE_CLIENT_SECRET"),
        ("/workspaces/ws-1 --prometheus-auth aws", &role, "--prometheus-aws-region"),
    ] {
        assert_fails_with(backtest(store, variables, "shop"), &[cause]);
    }
    assert_fails_with(backtest_at("http://store.invalid --prometheus-auth google", &none, "shop"), &["an https URL"]);
    assert_eq!(stand_ins.events("").len(), events);

    for (store, variables, causes) in [
        (
            WORKSPACE,
            but(&role, "AWS_WEB_IDENTITY_TOKEN_FILE", &wrong_token),
            ["sign in to AWS", "InvalidIdentityToken"],
        ),
        (WORKSPACE, but(&role, "AWS_ROLE_ARN", "arn:aws:iam::1:role/other"), ["sign in to AWS", "AccessDenied"]),
        (WORKSPACE, but(&pod_identity, "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", &wrong_token), ["to AWS", "400"]),
        (&aws_by_key, but(&aws_key, "AWS_SECRET_ACCESS_KEY", "s3cr3t-typo"), ["403", "not accept the credentials"]),
        (&WORKSPACE.replace("eu-west-1", "us-east-1"), role.clone(), ["403", "not accept the credentials"]),
        (&google_by_key, google_key(stand_ins, "other"), ["sign in to Google", "invalid_grant"]),
        (AZURE, but(&azure_identity, "AZURE_FEDERATED_TOKEN_FILE", &wrong_token), ["to Azure", "AADSTS700213"]),
        (&azure_by_key, but(&azure_secret, "AZURE_CLIENT_SECRET", "s3cr3t-typo"), ["to Azure", "AADSTS7000215"]),
    ] {
        assert_fails_with(backtest(store, &variables, "shop"), &causes);
    }

    stand_ins.set(3600, json!({"revoked": "revoked", "denied": "denied", "throttled": "throttled"}));
    // A rate limit is waited on for some seconds, so the stores are asked side by side.
    thread::scope(|scope| {
        for (store, variables, permission) in [
            (WORKSPACE, &role, "needs aps:QueryMetrics"),
            (CLOUDWATCH, &role, "cloudwatch:ListMetrics"),
            (GOOGLE, &none, "roles/monitoring.viewer"),
            (AZURE, &azure_identity, "Monitoring Data Reader"),
        ] {
            scope.spawn(move || {
                assert_fails_with(backtest(store, variables, "revoked"), &["not accept the credentials"]);
                assert_fails_with(backtest(store, variables, "denied"), &["403", permission]);
                assert_fails_with(backtest(store, variables, "throttled"), &["rate limit", "--prometheus-rate"]);
                assert_fails_with(backtest(store, variables, "empty"), &["no usage", "--prometheus-labels"]);
            });
        }
    });

    // At two queries a second, these reads are still going when their credential comes within 30 seconds of its end.
    stand_ins.set(32, json!({}));
    thread::scope(|scope| {
        for (store, variables, audience) in
            [(WORKSPACE, &role, "aws"), (GOOGLE, &none, "google"), (AZURE, &azure_identity, "https://prometheus")]
        {
            scope.spawn(move || {
                let sign_ins = || stand_ins.events(&format!("sign-in {audience}")).len();
                let before = sign_ins();
                let range = "--workload statefulset/db -n shop --since 12d --min-history 1h --prometheus-rate 2";
                stand_ins.run(variables, &format!("backtest {range} --prometheus-url {}{store}", stand_ins.url)).ok();
                assert!(sign_ins() >= before + 2, "{store}");
            });
        }
    });
}

#[test]
#[ignore = "needs `make test-programs`"]
fn a_store_that_bills_by_the_query_gives_only_history() {
    let (turn, namespaces) = (Turn::take(), Namespaces::new());
    let mut history = History::new("");
    for namespace in namespaces.with_history() {
        history.namespace = namespace.into();
        history.steady(&replica("web", 0), WEEK, 0.3, 200.0);
    }
    let prometheus = Prometheus::start(&history, json!({}), &[]);
    let stand_ins = StandIns::start(&prometheus.url());
    let flags =
        format!("--prometheus-history-only --prometheus-rate 100 --prometheus-url {}{WORKSPACE}", stand_ins.url);
    let podfit = stand_ins.serve(turn, &aws_role(&stand_ins), &flags);
    let causes = ["not accept the credentials", "aps:QueryMetrics"];
    assert_backfills_once_and_lowers_nothing_on_a_fault(podfit, &stand_ins, &namespaces, causes);
}
