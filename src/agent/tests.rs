//! The cgroup reader, on what a real v2 kernel showed and on a tree that changes under it.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::Value;

use super::cgroup::Hierarchy;
use super::node::Node;
use super::snapshot;

const MIB: u64 = 1 << 20;

/// tests/cgroup2/init says what each container did. `make test-cgroup2` points this at a fresh recording.
#[test]
fn cgroup_v2_is_read_rightly_on_the_kernel_and_from_its_files() {
    let kept = || Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cgroup2/recording");
    let recording = std::env::var_os("PODFIT_CGROUP2_RECORDING").map_or_else(kept, PathBuf::from);
    let on_the_kernel = fs::read_to_string(recording.join("printed.json")).unwrap();
    for printed in [on_the_kernel, snapshot(&recording.join("cgroup")).unwrap()] {
        let containers: Vec<Value> = printed.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        // Anonymous memory, page cache, a file in tmpfs, a killed child, and a busy loop.
        let expected = [
            ('a', 56..60, Some(64), 0),
            ('b', 0..4, Some(64), 0),
            ('c', 32..36, Some(64), 0),
            ('d', 0..4, Some(32), 1),
            ('e', 0..4, None, 0),
        ];
        assert_eq!(containers.len(), expected.len(), "{printed}");
        for (container, (letter, used, limit, kills)) in containers.iter().zip(expected) {
            let number = |field: &str| container[field].as_u64();
            assert_eq!(container["podUid"], format!("11111111-2222-3333-4444-55555555555{letter}"));
            assert_eq!(container["containerId"], letter.to_string().repeat(64));
            assert!(used.contains(&(number("usedBytes").unwrap() / MIB)), "{container}");
            assert_eq!((number("limitBytes"), number("oomKills")), (limit.map(|limit| limit * MIB), Some(kills)));
            assert_eq!(number("throttledPeriods") > Some(10), letter == 'e', "{container}");
        }
    }

    let mut node = Node::new(Hierarchy::at(&recording.join("cgroup")).unwrap());
    node.poll(Duration::ZERO);
    let alarmed: Vec<_> = node.alarms(Duration::ZERO).into_iter().map(|alarm| alarm.container.container_id).collect();
    assert_eq!(alarmed, ["a".repeat(64)]);
    let slice = "kubepods-pod11111111_2222_3333_4444_55555555555b.slice";
    let full = format!("cgroup/kubepods.slice/{slice}/crio-{}.scope/memory.current", "b".repeat(64));
    assert!(fs::read_to_string(recording.join(full)).unwrap().trim().parse::<u64>().unwrap() > 60 * MIB);
}

/// A cgroup v1 hierarchy with one pod, whose containers are named by a letter and have no limit.
struct Tree(tempfile::TempDir);

impl Tree {
    fn with_node() -> (Self, Node) {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir(root.path().join("memory")).unwrap();
        assert!(Hierarchy::at(root.path()).err().unwrap().to_string().contains("holds no cgroups"));
        fs::write(root.path().join("memory/memory.limit_in_bytes"), "").unwrap();
        let node = Node::new(Hierarchy::at(root.path()).unwrap());
        (Self(root), node)
    }

    fn folder(&self, hierarchy: &str, id: &str) -> PathBuf {
        let pod = "kubepods/burstable/pod11111111-2222-3333-4444-555555555555";
        self.0.path().join(hierarchy).join(pod).join(id.repeat(64))
    }

    fn write(&self, id: &str, file: &str, text: &str) {
        let folder = self.folder(file.split('.').next().unwrap(), id);
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join(file), text).unwrap();
    }

    fn put(&self, id: &str, used: u64) {
        self.write(id, "memory.usage_in_bytes", &format!("{}\n", used * MIB));
        self.write(id, "memory.limit_in_bytes", "9223372036854771712\n");
        self.write(id, "memory.stat", &format!("rss 1\ntotal_rss {}\n", used * MIB));
        self.write(id, "memory.oom_control", "oom_kill_disable 0\noom_kill 0\n");
    }

    fn remove(&self, id: &str) {
        fs::remove_dir_all(self.folder("memory", id)).unwrap();
    }
}

fn peaks(node: &mut Node, seconds: u64) -> Vec<u64> {
    node.usage(Duration::from_secs(seconds)).iter().map(|usage| usage.peak_bytes / MIB).collect()
}

/// Polls until a small container has been taken for a sandbox.
fn settle(node: &mut Node) {
    for seconds in [0, 6] {
        node.poll(Duration::from_secs(seconds));
    }
}

#[test]
fn a_container_that_is_replaced_keeps_its_peak_until_the_leader_has_it() {
    let (tree, mut node) = Tree::with_node();
    for (seconds, used) in [(0, 10), (1, 90), (2, 10)] {
        tree.put("a", used);
        assert!(!node.poll(Duration::from_secs(seconds)).1);
    }
    tree.remove("a");
    tree.put("b", 20);
    node.poll(Duration::from_secs(3));
    node.poll(Duration::from_secs(4));
    assert_eq!([peaks(&mut node, 5), peaks(&mut node, 6)], [[90, 20], [90, 20]]);
    node.usage_taken();
    assert_eq!(peaks(&mut node, 7), [20]);

    // One that is as small as a sandbox is polled only for a report, until that finds it grown.
    let mut show = |polls: &[(u64, u64)], report_at| {
        node.usage_taken();
        for (seconds, used) in polls {
            tree.put("b", *used);
            node.poll(Duration::from_secs(*seconds));
        }
        peaks(&mut node, report_at)
    };
    assert_eq!(show(&[(10, 1), (11, 90), (12, 30)], 13), [30]);
    assert_eq!(show(&[(14, 90), (15, 30)], 16), [90]);
}

#[test]
fn a_sandbox_that_has_ended_is_forgotten() {
    let (tree, mut node) = Tree::with_node();
    tree.put("a", 1);
    settle(&mut node);
    tree.remove("a");
    for (seconds, expected) in [(10, vec![1]), (20, vec![])] {
        node.poll(Duration::from_secs(seconds));
        assert_eq!(peaks(&mut node, seconds), expected);
        node.usage_taken();
    }
}

#[test]
fn a_container_as_small_as_a_sandbox_has_its_throttling_reported_and_a_new_limit_found() {
    let (tree, mut node) = Tree::with_node();
    tree.put("a", 1);
    settle(&mut node);
    for (seconds, throttled, share) in [(10, 50, 0.5), (20, 75, 0.25)] {
        tree.write("a", "cpu.stat", &format!("nr_periods {seconds}0\nnr_throttled {throttled}\n"));
        assert_eq!(node.usage(Duration::from_secs(seconds))[0].throttled_share, Some(share));
    }

    let (tree, mut node) = Tree::with_node();
    tree.put("a", 1);
    settle(&mut node);
    let alarms_after_a_report = |seconds| {
        assert_eq!(peaks(&mut node, seconds), [1]);
        node.usage_taken();
        tree.write("a", "memory.limit_in_bytes", &MIB.to_string());
        node.alarms(Duration::from_secs(seconds)).len()
    };
    assert_eq!([10, 60, 70].map(alarms_after_a_report), [0, 0, 1]);
}
