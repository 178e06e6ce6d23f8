//! The process under test. podfit serves a whole cluster, so only one runs at a time: most tests
//! share it, and those that need their own wait until it is free.

use std::fs::{self, File};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Weak};

use http::Request;
use kube::{Client, Config};
use parking_lot::{Condvar, Mutex};
use serde_json::json;

use super::api::{self, Reply};
use super::build::{fixed, pending, pod, with, workload};
use super::lab;
use super::namespace::{self, Namespace};
use super::wait::{until, until_it};
use super::workload::Workload;

/// Holds the pods and workloads that tell how far podfit has got.
const PROBES: &str = "probes";

pub const PACE: &str = "--max-writes-per-second";
pub const LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/podfit-system/leases/podfit";

enum User {
    Nobody,
    Shared(Weak<Inner>),
    Exclusive,
}

static USER: Mutex<User> = Mutex::new(User::Nobody);
static CHANGED: Condvar = Condvar::new();

/// The right to run podfit, and to change what every podfit would see.
pub struct Turn(());

impl Turn {
    pub fn take() -> Self {
        lab::prepare();
        let mut user = USER.lock();
        CHANGED.wait_while(&mut user, |user| !matches!(user, User::Nobody));
        *user = User::Exclusive;
        Self(())
    }

    pub fn start(self) -> Podfit {
        self.start_with(&lab::kubeconfig())
    }

    pub fn start_with(self, kubeconfig: &Path) -> Podfit {
        self.start_with_flags(kubeconfig, &[])
    }

    pub fn start_with_flags(self, kubeconfig: &Path, flags: &[&str]) -> Podfit {
        self.start_binary(lab::prepare(), kubeconfig, flags)
    }

    pub fn start_binary(self, binary: &Path, kubeconfig: &Path, flags: &[&str]) -> Podfit {
        self.launch(binary, kubeconfig, flags, false)
    }

    /// It is told its ports alone, as in the manifests, and is reached at `[::1]`.
    pub fn start_over_ipv6(self) -> Podfit {
        self.launch(lab::prepare(), &lab::kubeconfig(), &[], true)
    }

    fn launch(self, binary: &Path, kubeconfig: &Path, flags: &[&str], is_over_ipv6: bool) -> Podfit {
        let podfit = Podfit(Arc::new(Inner {
            binary: binary.to_owned(),
            flags: flags.iter().map(|flag| (*flag).to_owned()).collect(),
            is_over_ipv6,
            log: lab::dir().join(lab::unique("podfit") + ".log"),
            process: Mutex::new(None),
            _turn: self,
        }));
        podfit.start_again(kubeconfig);
        podfit
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        *USER.lock() = User::Nobody;
        CHANGED.notify_all();
    }
}

/// The process ends with the last clone.
#[derive(Clone)]
pub struct Podfit(Arc<Inner>);

struct Inner {
    binary: PathBuf,
    flags: Vec<String>,
    is_over_ipv6: bool,
    log: PathBuf,
    // Fields drop in order: the process is gone before the turn passes on.
    process: Mutex<Option<Process>>,
    _turn: Turn,
}

impl Podfit {
    /// Joins the shared process even while others wait for a turn, which keeps restarts few.
    pub fn shared() -> Self {
        lab::prepare();
        let mut user = USER.lock();
        loop {
            match &*user {
                User::Nobody => break,
                User::Shared(shared) => match shared.upgrade() {
                    Some(inner) => return Self(inner),
                    None => CHANGED.wait(&mut user),
                },
                User::Exclusive => CHANGED.wait(&mut user),
            }
        }
        *user = User::Exclusive;
        drop(user);
        let podfit = Turn(()).start();
        *USER.lock() = User::Shared(Arc::downgrade(&podfit.0));
        CHANGED.notify_all();
        podfit
    }

    pub fn namespace(&self, mode: Option<&str>) -> Namespace {
        Namespace::create(self.clone(), mode)
    }

    /// Starts the process, and waits until the API server calls it.
    pub fn start_again(&self, kubeconfig: &Path) {
        // The last process may have been killed, and its Lease would take 15 s to lapse.
        api::delete(LEASE);
        self.take_over(kubeconfig);
    }

    /// The same, from the Lease as the last process left it.
    pub fn take_over(&self, kubeconfig: &Path) {
        let any_port = if self.0.is_over_ipv6 { "[::1]:0" } else { "127.0.0.1:0" };
        let ports = [(); 2].map(|()| TcpListener::bind(any_port).unwrap());
        let addresses = ports.map(|port| port.local_addr().unwrap().to_string());
        *self.0.process.lock() = Some(Process::spawn(&self.0, kubeconfig, addresses));
        let ready = || {
            let exit = self.with_process(|process| process.child.try_wait().unwrap());
            assert!(exit.is_none(), "podfit exited with {exit:?}:\n{}", self.log());
            self.get("/readyz")
        };
        let what = format!("podfit is ready (see {})", self.0.log.display());
        until_it(&what, ready, |reply| reply.code == 200);
        namespace::ensure(PROBES, Some("auto"));
        until("the API server calls the webhook", || {
            namespace::dry_run(PROBES, &pod(pending("10m -"))).unwrap();
            self.admissions("") > 0
        });
    }

    /// Kills the process and starts another at the registered address, without waiting for it.
    pub fn replace_at_once(&self, kubeconfig: &Path) {
        let addresses = self.with_process(|process| process.addresses.clone());
        self.kill();
        api::delete(LEASE);
        *self.0.process.lock() = Some(Process::spawn(&self.0, kubeconfig, addresses));
    }

    pub fn signal(&self, name: &str) {
        let signal = format!("kill -{name} {}", self.with_process(|process| process.child.id()));
        assert!(Command::new("sh").args(["-c", &signal]).status().unwrap().success());
    }

    /// SIGKILL.
    pub fn kill(&self) {
        self.0.process.lock().take();
    }

    /// SIGTERM, which must end in a clean exit.
    pub fn terminate(&self) {
        self.signal("TERM");
        let mut process = self.0.process.lock().take().unwrap();
        let exit = until_it("podfit exits", || process.child.try_wait().unwrap(), Option::is_some);
        assert!(exit.unwrap().success(), "podfit exited with {exit:?}");
    }

    fn with_process<T>(&self, read: impl FnOnce(&mut Process) -> T) -> T {
        read(self.0.process.lock().as_mut().expect("podfit is running"))
    }

    pub fn webhook_url(&self) -> String {
        self.with_process(|process| format!("https://{}", process.addresses[0]))
    }

    pub fn metrics_address(&self) -> String {
        self.with_process(|process| process.addresses[1].clone())
    }

    /// A GET on the metrics port.
    pub fn get(&self, path: &str) -> Reply {
        let client = self.with_process(|process| process.metrics.clone());
        api::exchange(&client, Request::get(path).body(Vec::new()).unwrap())
    }

    /// How many admission requests had that outcome, or any outcome if it is empty.
    pub fn admissions(&self, outcome: &str) -> u64 {
        let label = format!("outcome=\"{outcome}");
        let metrics = self.get("/metrics").body;
        metrics
            .lines()
            .filter(|line| line.starts_with("podfit_admissions_total") && line.contains(&label))
            .map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap())
            .sum()
    }

    /// Evidence that podfit has seen what came before, and has done all that it will do about it at once.
    ///
    /// A workload made afterwards goes all the way from its policy to a sized pod, so the watches have brought the
    /// earlier changes. That witness is urgent work and overtakes routine work, so the work queue must then drain too.
    #[track_caller]
    pub fn catch_up(&self) {
        let witness = workload("ReplicaSet", &lab::unique("witness"), 0, pending("10m -"));
        let witness = with(witness, json!({"metadata": {"namespace": PROBES}}));
        let witness = Workload(api::apply(witness).unwrap());
        let policy = witness.policy(fixed("20m -"));
        witness.await_true("Recommended");
        witness.await_next_pod("20m -");
        until_it("the work queue is empty", || self.workqueue_depth(), |depth| *depth == 0);
        policy.delete();
        witness.delete();
    }

    pub fn workqueue_depth(&self) -> u64 {
        let metrics = self.get("/metrics").body;
        let depth = metrics.lines().find_map(|line| line.strip_prefix("podfit_workqueue_depth "));
        depth.expect("podfit reports the depth of its work queue").parse().unwrap()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.0.log).unwrap_or_default()).into_owned()
    }

    pub fn assert_no_panic(&self) {
        let log = self.log();
        let panic = log.find("panicked at").map(|at| log[at..].lines().take(5).collect::<Vec<_>>());
        assert_eq!(panic, None, "see {}", self.0.log.display());
    }

    /// Prints the last lines about a namespace, and the last lines of all.
    pub fn print_log(&self, namespace: &str) {
        let log = self.log();
        for (subject, count) in [(namespace, 15), ("", 5)] {
            let lines: Vec<_> = log.lines().filter(|line| line.contains(subject)).collect();
            let tail = lines[lines.len().saturating_sub(count)..].join("\n");
            eprintln!("--- end of {} {subject}\n{tail}", self.0.log.display());
        }
    }
}

struct Process {
    child: Child,
    /// Kills `child` when its standard input closes, should the test binary die without unwinding.
    watchdog: Child,
    /// The webhook's and the metrics'.
    addresses: [String; 2],
    metrics: Client,
}

impl Process {
    fn spawn(Inner { binary, flags, log, .. }: &Inner, kubeconfig: &Path, addresses: [String; 2]) -> Self {
        let [webhook, metrics] = &addresses;
        let log = File::options().create(true).append(true).open(log).unwrap();
        // `catch_up` waits for the routine work of every test that shares this process, so that must not be paced.
        let unpaced = (!flags.iter().any(|flag| flag == PACE)).then_some([PACE, "100000"]);
        let child = Command::new(binary)
            .current_dir(lab::dir())
            .args(["serve", "--webhook-url", &format!("https://{webhook}")])
            .args([
                "--listen",
                webhook.trim_start_matches("[::1]"),
                "--metrics-listen",
                metrics.trim_start_matches("[::1]"),
            ])
            .args(["--kubelet-insecure-tls", "--usage-interval", "2s"])
            // Rollouts of Pending pods never end, and must not hold up other tests.
            .args(["--max-rollouts", "100"])
            .args(unpaced.into_iter().flatten())
            .args(flags)
            .env("KUBECONFIG", kubeconfig)
            .env("NO_COLOR", "1")
            .env_remove("HTTPS_PROXY")
            .env_remove("https_proxy")
            .stdin(Stdio::null())
            .stdout(log.try_clone().unwrap())
            .stderr(log)
            .spawn()
            .unwrap();
        let watchdog = Command::new("sh")
            .args(["-c", &format!("read -r _; kill -KILL {}", child.id())])
            .stdin(Stdio::piped())
            .spawn()
            .unwrap();
        let metrics = api::client(Config::new(format!("http://{metrics}").parse().unwrap()));
        Self { child, watchdog, addresses, metrics }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        for process in [&mut self.watchdog, &mut self.child] {
            let _ = process.kill();
            let _ = process.wait();
        }
    }
}
