//! Reads a checkout from the disk, and writes the edits back. No link is followed, so nothing outside its folder is touched.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use crate::gitops::checkout::{Checkout, Edits};
use crate::gitops::kustomize::is_kustomization;

const LARGEST_FILE: u64 = 16 << 20;
const UNREAD_FOLDERS: [&str; 2] = [".git", "node_modules"];
const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

pub struct Folder {
    /// With every link resolved.
    pub root: PathBuf,
}

impl Folder {
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let root = path.canonicalize().with_context(|| format!("cannot open {}", path.display()))?;
        ensure!(root.is_dir(), "{} is no folder; --write takes the folder of a checkout", path.display());
        Ok(Self { root })
    }

    /// The path within this folder, of something that must be there since it gets written.
    pub fn inside(&self, path: &Path) -> anyhow::Result<PathBuf> {
        let resolved = path.canonicalize().with_context(|| format!("cannot open {}", path.display()))?;
        let relative = resolved.strip_prefix(&self.root).ok().map(PathBuf::from);
        relative.with_context(|| {
            format!("{} is outside {}, and podfit writes nothing there", path.display(), self.root.display())
        })
    }

    /// `also` is read whatever its name.
    pub fn read(&self, also: Option<&Path>) -> anyhow::Result<Checkout> {
        let (mut checkout, mut folders) = (Checkout::default(), vec![PathBuf::new()]);
        while let Some(folder) = folders.pop() {
            let cannot_list = || format!("cannot list {}", self.root.join(&folder).display());
            for entry in fs::read_dir(self.root.join(&folder)).with_context(cannot_list)? {
                let entry = entry.with_context(cannot_list)?;
                let path = folder.join(entry.file_name());
                let has_extension =
                    path.extension().is_some_and(|own| EXTENSIONS.iter().any(|known| own.eq_ignore_ascii_case(known)));
                if entry.file_type()?.is_dir() {
                    folders.extend(Some(path).filter(|path| !UNREAD_FOLDERS.iter().any(|name| path.ends_with(name))));
                } else if has_extension || is_kustomization(&path) || also == Some(&path) {
                    match text_of(&entry) {
                        Ok(text) => checkout.files.insert(path, text),
                        Err(cause) => checkout.unread.insert(path, cause.to_string()),
                    };
                }
            }
        }
        Ok(checkout)
    }

    /// Every new text is on the disk before the first file is replaced, and a new patch before the file that lists it.
    pub fn write(&self, checkout: &Checkout, edits: &Edits) -> anyhow::Result<()> {
        let mut staged = Vec::new();
        for (file, text) in edits {
            let path = self.root.join(file);
            let copy = stage(&path, text).with_context(|| format!("cannot write {}", path.display()))?;
            staged.push((checkout.files.contains_key(file), copy, path));
        }
        staged.sort_by_key(|(exists, ..)| *exists);
        for (_, copy, path) in staged {
            copy.persist(&path).with_context(|| format!("cannot replace {}", path.display()))?;
        }
        Ok(())
    }
}

fn text_of(entry: &fs::DirEntry) -> anyhow::Result<String> {
    let metadata = entry.metadata()?;
    ensure!(metadata.is_file(), "it is a link or a special file, which podfit leaves alone");
    ensure!(metadata.len() <= LARGEST_FILE, "it is larger than 16 MiB");
    Ok(fs::read_to_string(entry.path())?)
}

/// A closed file, since there may be more of them than a process can have open.
fn stage(path: &Path, text: &str) -> anyhow::Result<tempfile::TempPath> {
    let mut copy = tempfile::NamedTempFile::new_in(path.parent().context("it has no folder")?)?;
    let permissions = fs::metadata(path).map_or(fs::Permissions::from_mode(0o644), |old| old.permissions());
    copy.write_all(text.as_bytes())?;
    copy.as_file().set_permissions(permissions)?;
    copy.as_file().sync_all()?;
    Ok(copy.into_temp_path())
}
