//! Finds a size in plain manifests: the one object of the workload's kind, name and namespace that has the container.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::checkout::{Checkout, resolve};
use super::kustomize::is_kustomization;
use super::location::{Holder, Location, Search, Way};
use super::objects;
use super::yaml::{Yaml, at};

/// Every file that is YAML.
pub type Parsed<'a> = BTreeMap<&'a Path, Yaml>;

pub fn find(parsed: &Parsed<'_>, holder: &Holder<'_>) -> Search {
    let mut found = Vec::new();
    for (file, yaml) in parsed.iter().filter(|(file, _)| !is_in_chart(parsed, file)) {
        for path in objects::blocks_of(&yaml.data, holder) {
            let block = at(&yaml.data, &path).clone();
            found.push(Location { way: Way::Manifest, file: file.into(), path, block, rendered_at: Vec::new() });
        }
    }
    let advice = || format!("pass --kustomize with its overlay, or {}", holder.marker_advice());
    match found.as_slice() {
        [one, other, ..] => {
            Err(format!("it is in both {} and {}; {}", one.file.display(), other.file.display(), advice()))
        }
        [only] if is_shared_base(parsed, &only.file) => {
            Err(format!("{} is a base that several overlays share; {}", only.file.display(), advice()))
        }
        _ => Ok(found.pop()),
    }
}

/// What to tell someone whose workload is in no file.
pub fn why_not_found(checkout: &Checkout, parsed: &Parsed<'_>, holder: &Holder<'_>) -> String {
    let (name, marker) = (holder.workload.id.name.as_str(), holder.marker_advice());
    let unparsed =
        checkout.files.iter().filter(|(file, _)| !parsed.contains_key(file.as_path()) && !is_in_chart(parsed, file));
    let broken = unparsed
        .filter(|(_, text)| text.contains(name))
        .find_map(|(file, text)| Some((file, Yaml::parse(text).err()?)));
    let unread = checkout.unread.iter().find(|(file, _)| file.to_string_lossy().contains(name));
    match broken.or(unread.map(|(file, cause)| (file, cause.clone()))) {
        Some((file, cause)) => format!("no manifest has it, but {} cannot be read: {cause}", file.display()),
        None => format!("no manifest has it; pass --kustomize or --chart, or {marker}"),
    }
}

/// A chart's templates are no manifests, even where they happen to be YAML.
fn is_in_chart(parsed: &Parsed<'_>, file: &Path) -> bool {
    let mut folders = file.ancestors().filter(|folder| folder.ends_with("templates"));
    folders.any(|templates| parsed.contains_key(templates.with_file_name("Chart.yaml").as_path()))
}

/// Whether more than one chain of kustomizations leads to the file.
fn is_shared_base(parsed: &Parsed<'_>, file: &Path) -> bool {
    let (mut included, mut seen): (PathBuf, _) = (file.into(), BTreeSet::new());
    while seen.insert(included.clone()) {
        let mut users = parsed.iter().filter(|(file, _)| is_kustomization(file)).filter_map(|(file, yaml)| {
            let lists = ["resources", "bases", "components"].map(|list| yaml.data[0][list].as_array());
            let (folder, mut entries) = (file.parent()?, lists.into_iter().flatten().flatten());
            entries
                .any(|entry| entry.as_str().and_then(|entry| resolve(folder, entry)).as_ref() == Some(&included))
                .then_some(folder)
        });
        match (users.next(), users.next()) {
            (Some(only), None) => included = only.into(),
            (_, second) => return second.is_some(),
        }
    }
    false
}
