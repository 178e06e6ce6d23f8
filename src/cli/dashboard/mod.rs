//! `podfit dashboard`: the report's page, served on loopback and kept up to date. This module reads the clusters over
//! and over, and `http` hands the latest report to the browser.

mod http;

use std::cell::RefCell;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::connect::Scope;
use super::output::{notice, print};
use super::report::{Survey, SurveyFlags};
use super::usage::UsageByWorkload;
use crate::base::schedule::Span;
use crate::clock;
use crate::http_server::server;
use crate::report::cluster::Cluster;
use crate::report::html;
use http::Board;

/// Two weeks of history are much to ask of a store, and an hour changes little in them.
const HISTORY_KEPT_FOR: Span = Span::hours(1);
/// A large cluster is left alone for this many times as long as it took to list.
const REST_FACTOR: u32 = 5;
const PARALLEL_CLUSTERS: usize = 4;
const MOST_CONNECTIONS: usize = 64;

#[derive(clap::Args)]
#[command(mut_arg("totals", |flag| flag.hide(true)))]
pub struct Options {
    /// The port on 127.0.0.1, or 0 for any free one
    #[arg(long, default_value_t = 7410)]
    port: u16,
    /// How often to read each cluster again, while a browser shows the page
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = Span::parse_interval)]
    refresh: Span,
    #[command(flatten)]
    survey: SurveyFlags,
}

struct Dashboard<'a> {
    survey: Survey<'a>,
    refresh: Duration,
    clusters: RefCell<Vec<Cluster>>,
    board: Arc<Board>,
    turns: Semaphore,
}

pub async fn run(options: &Options) -> anyhow::Result<()> {
    let survey = Survey::new(&options.survey)?;
    let scopes = options.survey.contexts.scopes(&options.survey.scope(true))?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, options.port)).await;
    let listener = listener.with_context(|| format!("cannot listen on port {}; --port picks another", options.port))?;
    let unread =
        |name: &Option<String>| Cluster { name: name.clone().unwrap_or_default(), findings: None, error: None };
    let dashboard = Dashboard {
        survey,
        refresh: options.refresh.duration(),
        clusters: RefCell::new(scopes.iter().map(|(name, _)| unread(name)).collect()),
        board: Arc::default(),
        turns: Semaphore::new(PARALLEL_CLUSTERS),
    };
    dashboard.publish();
    print(&format!("http://{}/\n", listener.local_addr()?))?;
    notice("Open that in your browser. Ctrl-C ends the dashboard.");
    let router = http::router(dashboard.board.clone());
    tokio::spawn(server::run(listener, None, router, CancellationToken::new(), Duration::ZERO, || MOST_CONNECTIONS));

    let followers = scopes
        .into_iter()
        .enumerate()
        .map(|(position, (name, scope))| dashboard.follow(position, scope, name.is_none()));
    futures::future::try_join_all(followers).await.map(drop)
}

impl Dashboard<'_> {
    /// It ends only if the one cluster that there is cannot be read even once, since then there is nothing to show.
    async fn follow(&self, position: usize, scope: Scope, is_alone: bool) -> anyhow::Result<()> {
        let mut history: Option<UsageByWorkload> = None;
        loop {
            history.take_if(|usage| clock::now() - usage.now >= HISTORY_KEPT_FOR);
            let (had_history, turn) = (history.is_some(), self.turns.acquire().await);
            let began = Instant::now();
            let outcome = self.survey.read(scope.clone(), &mut history).await;
            drop(turn);
            // Checkpoints and live samples are as cheap to read as the rest.
            history.take_if(|usage| usage.store.is_none());
            let has_read_history = history.is_some() && !had_history;
            let mut rest = self.refresh;
            if outcome.is_ok() && !has_read_history {
                rest = rest.max(began.elapsed() * REST_FACTOR);
            }
            match (outcome, &mut self.clusters.borrow_mut()[position]) {
                (Ok((name, findings)), cluster) => *cluster = Cluster { name, findings: Some(findings), error: None },
                (Err(error), cluster) if is_alone && cluster.findings.is_none() => return Err(error),
                (Err(error), cluster) => cluster.error = Some(format!("{error:#}")),
            }
            self.publish();
            tokio::time::sleep(rest).await;
            self.board.next_visit().await;
        }
    }

    fn publish(&self) {
        self.board.publish(html::data(&self.survey.report(&self.clusters.borrow())));
    }
}
