//! Finds the cgroups of pods and containers, under the names that either cgroup driver and any runtime gives them.

use std::fs::{self, DirEntry};
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{Path, PathBuf};

/// kind and others nest the kubelet's cgroup, as in `kubelet.slice/kubelet-kubepods.slice`.
const DEEPEST_ROOT: usize = 3;

/// A pod's folder in a listing. Most have not changed since the last, so its name and path are made only on request.
pub struct PodFolder(DirEntry);

impl PodFolder {
    /// The kernel does not give a cgroup's inode to another.
    pub fn inode(&self) -> u64 {
        self.0.ino()
    }

    /// A folder has two links and one for each folder in it, which is far cheaper to ask than a listing.
    pub fn count(&self) -> u64 {
        self.0.metadata().map_or(0, |metadata| metadata.nlink().saturating_sub(2))
    }

    pub fn uid_and_path(&self) -> Option<(String, PathBuf)> {
        Some((pod_uid(self.0.file_name().to_str()?)?, self.0.path()))
    }
}

fn entries(parent: &Path) -> impl Iterator<Item = DirEntry> + use<> {
    fs::read_dir(parent)
        .into_iter()
        .flatten()
        .flatten()
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
}

fn folders(parent: &Path) -> impl Iterator<Item = (String, PathBuf)> + use<> {
    entries(parent).filter_map(|entry| Some((entry.file_name().into_string().ok()?, entry.path())))
}

/// The folders that hold every pod. A node has one, unless its driver has been changed.
pub fn roots(hierarchy: &Path) -> Vec<PathBuf> {
    let mut level = vec![hierarchy.to_owned()];
    for _ in 0..DEEPEST_ROOT {
        let children = level.iter().flat_map(|parent| folders(parent));
        let (roots, others): (Vec<_>, Vec<_>) =
            children.partition(|(name, _)| name == "kubepods" || name.ends_with("kubepods.slice"));
        if !roots.is_empty() {
            return roots.into_iter().map(|(_, path)| path).collect();
        }
        level = others.into_iter().map(|(_, path)| path).collect();
    }
    Vec::new()
}

/// A Guaranteed pod is right under the root, and any other under its QoS class.
pub fn pods(root: &Path) -> impl Iterator<Item = PodFolder> + use<> {
    let is_pod = |entry: &DirEntry| entry.file_name().to_str().and_then(pod_uid).is_some();
    let (pods, classes): (Vec<_>, Vec<_>) = entries(root).partition(is_pod);
    pods.into_iter().chain(classes.into_iter().flat_map(|class| entries(&class.path()))).map(PodFolder)
}

/// Each container's ID and folder, and the number of all folders.
pub fn containers(pod: &Path) -> (Vec<(String, PathBuf)>, u64) {
    let all: Vec<_> = folders(pod).collect();
    let count = all.len() as u64;
    (all.into_iter().filter_map(|(name, path)| Some((container_id(&name)?.into(), path))).collect(), count)
}

/// From `pod<uid>`, or `kubepods-burstable-pod<uid with underscores>.slice`.
fn pod_uid(name: &str) -> Option<String> {
    let uid = match name.strip_suffix(".slice") {
        Some(unit) => unit.rsplit_once("-pod")?.1.replace('_', "-"),
        None => name.strip_prefix("pod")?.into(),
    };
    (uid.len() >= 32 && uid.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-')).then_some(uid)
}

/// From `<id>`, `crio-<id>` or `cri-containerd-<id>.scope`. CRI-O's monitor has a cgroup with the same ID.
fn container_id(name: &str) -> Option<&str> {
    let id = name.trim_end_matches(".scope").rsplit('-').next()?;
    (id.len() == 64 && id.bytes().all(|byte| byte.is_ascii_hexdigit()) && !name.contains("conmon")).then_some(id)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_drivers_and_every_runtime_give_the_same_names() {
        let (uid, id) = ("11111111-2222-3333-4444-555555555555", "a".repeat(64));
        let unit = uid.replace('-', "_");
        for name in [format!("pod{uid}"), format!("kubelet-kubepods-besteffort-pod{unit}.slice")] {
            assert_eq!(pod_uid(&name).as_deref(), Some(uid));
        }
        assert_eq!([pod_uid("kubepods-burstable.slice"), pod_uid("podman")], [None, None]);
        for name in [id.clone(), format!("crio-{id}"), format!("docker-{id}.scope")] {
            assert_eq!(container_id(&name), Some(id.as_str()));
        }
        assert_eq!(container_id(&format!("crio-conmon-{id}.scope")), None);
    }
}
