//! A real JVM and a real Node.js process, which size their heaps by the limit that they start with.

use std::fs;
use std::path::PathBuf;
use std::sync::Once;

use super::run_script;
use crate::safety::evidence::restarts;
use crate::support::prelude::*;

const JAVA: [&str; 5] = ["java", "-XX:MaxRAMPercentage=75", "-cp", "/app", "Heap"];
const NODE: [&str; 2] = ["node", "/app/heap.js"];
const DECLARED_SIZE: &str = "10m 768Mi/768Mi";

struct Program {
    workload: Workload,
    /// The pod sees it as /out.
    folder: PathBuf,
}

impl Program {
    fn start(ns: &Namespace, name: &str, command: &[&str]) -> Self {
        static IMPORT: Once = Once::new();
        IMPORT.call_once(|| drop(run_script("tests/lab/cluster", &["import", "target/programs-image.tar"])));
        let folder = lab::shared_dir().join(lab::unique(name));
        fs::create_dir(&folder).unwrap();
        let mounts = json!([{"name": "out", "mountPath": "/out"}]);
        let app = json!({"image": "lab.local/programs:1", "command": command, "volumeMounts": mounts});
        let volumes = json!({"volumes": [{"name": "out", "hostPath": {"path": folder}}]});
        let spec = with(running_with(&[with(container("app", DECLARED_SIZE), app)]), volumes);
        Self { workload: ns.start(deployment(name, 1, spec)), folder }
    }

    /// In Mi, as the process reports it from now on.
    fn max_heap(&self) -> u64 {
        let reports = || fs::read_to_string(self.folder.join("heap")).unwrap_or_default();
        let earlier = reports().lines().count();
        let later = until_it("it reports its heap", reports, |text| text.lines().count() > earlier + 1);
        later.lines().nth(earlier + 1).unwrap().parse().unwrap()
    }

    fn restart(&self) {
        let before = restarts(&self.workload.pod());
        fs::write(self.folder.join("exit"), "").unwrap();
        until("it has restarted", || restarts(&self.workload.pod()) > before);
    }

    #[track_caller]
    fn resize(&self, request: &str, more: Value, expected: &str) {
        self.workload.policy(with(proportional(fixed(&format!("- {request}"))), more));
        self.workload.await_resized(expected);
    }
}

fn assert_heap_keeps_its_limit(command: &[&str], runtime: &str) {
    let ns = Namespace::auto();
    let (known, unknown) = (Program::start(&ns, "known", command), Program::start(&ns, "unknown", command));
    let at_first = known.max_heap();
    assert!((300..768).contains(&at_first), "{at_first}");
    let found = ns.run("explain deploy/known -o json").json()["runtimes"][0].take();
    assert_eq!([text(&found["runtime"]), text(&found["foundFrom"])], [runtime, &format!("the command {}", command[0])]);

    // This is what the rule prevents: the heap may still grow beyond the new limit.
    unknown.resize("256Mi", json!({"containers": [{"name": "app", "runtime": "None"}]}), "10m 256Mi/256Mi");
    assert_eq!(unknown.max_heap(), at_first);

    known.resize("256Mi", json!({}), "10m 256Mi/768Mi");
    known.workload.await_trimmed("HeapFollowsLimit");
    assert_eq!(known.max_heap(), at_first);
    known.restart();
    assert_eq!(known.max_heap(), at_first);

    // A raise reaches the heap only at the next start, and the limit must then stay up for that container.
    known.resize("1536Mi", json!({}), "10m 1536Mi/1536Mi");
    assert_eq!(known.max_heap(), at_first);
    known.restart();
    let raised = known.max_heap();
    assert!((at_first * 3 / 2..1536).contains(&raised), "{at_first} and then {raised}");
    known.resize("256Mi", json!({}), "10m 256Mi/1536Mi");
    known.workload.await_next_pod("10m 256Mi/768Mi");
    println!("{runtime}: a heap of {at_first}Mi under 768Mi, and of {raised}Mi after a start under 1536Mi");
}

#[test]
#[ignore = "needs `make test-programs`"]
fn a_jvm_keeps_the_limit_that_its_heap_follows() {
    if !lab::lacks_node() {
        assert_heap_keeps_its_limit(&JAVA, "JVM");
    }
}

#[test]
#[ignore = "needs `make test-programs`"]
fn node_keeps_the_limit_that_its_heap_follows() {
    if !lab::lacks_node() {
        assert_heap_keeps_its_limit(&NODE, "Node");
    }
}

#[test]
#[ignore = "needs `make test-programs`"]
fn a_jvm_with_a_fixed_heap_is_lowered_to_just_above_it() {
    if lab::lacks_node() {
        return;
    }
    let ns = Namespace::auto();
    let fixed_heap = Program::start(&ns, "fixed", &["java", "-Xmx128m", "-cp", "/app", "Heap"]);
    let at_first = fixed_heap.max_heap();
    assert!((110..=128).contains(&at_first), "{at_first}");
    fixed_heap.resize("100Mi", json!({}), "10m 100Mi/288Mi");
    assert_eq!(fixed_heap.max_heap(), at_first);
    fixed_heap.restart();
    assert_eq!(fixed_heap.max_heap(), at_first);
}
