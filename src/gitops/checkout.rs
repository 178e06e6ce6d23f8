//! The YAML and JSON files of a checkout, in memory, and what has been changed in them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::edit;
use super::yaml::{Step, Yaml};

/// Every path is relative to the checkout's folder.
#[derive(Debug, Default)]
pub struct Checkout {
    pub files: BTreeMap<PathBuf, String>,
    /// With the reason.
    pub unread: BTreeMap<PathBuf, String>,
}

/// The new text of each file that has changed or been made.
pub type Edits = BTreeMap<PathBuf, String>;

impl Checkout {
    pub fn text<'a>(&'a self, edits: &'a Edits, file: &Path) -> Option<&'a str> {
        edits.get(file).or(self.files.get(file)).map(String::as_str)
    }

    pub(super) fn parse(&self, edits: &Edits, file: &Path) -> Result<Yaml, String> {
        let unread = || self.unread.get(file).map_or("it does not exist", String::as_str);
        let text = self.text(edits, file).ok_or_else(|| unread().to_owned());
        text.and_then(Yaml::parse).map_err(|cause| format!("{} cannot be read: {cause}", file.display()))
    }

    pub(super) fn set(&self, edits: &mut Edits, file: &Path, path: &[Step], new: Option<&Value>) -> Result<(), String> {
        let documents = self.parse(edits, file)?.data;
        // Its checksum covers the values that are not encrypted too.
        if documents.as_array().into_iter().flatten().any(|document| document["sops"].is_object()) {
            return Err(format!("{} is encrypted with SOPS; change it with sops", file.display()));
        }
        let text = self.text(edits, file).unwrap_or_default();
        let edited = edit::set(text, path, new).map_err(|cause| format!("in {} {cause}", file.display()))?;
        if edited != text {
            edits.insert(file.into(), edited);
        }
        Ok(())
    }
}

/// `relative` as seen from `folder`, without any `..`. `None` if that leaves the checkout.
pub(super) fn resolve(folder: &Path, relative: &str) -> Option<PathBuf> {
    let mut path = folder.to_owned();
    for part in relative.split('/').filter(|part| !["", "."].contains(part)) {
        if part != ".." {
            path.push(part);
        } else if !path.pop() {
            return None;
        }
    }
    (!relative.starts_with('/')).then_some(path)
}
