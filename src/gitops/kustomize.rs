//! Writes a size into a kustomize overlay's own patch, which is made if need be. A base is never changed.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::checkout::{Checkout, Edits, resolve};
use super::edit;
use super::location::{Holder, Location, Search, Way};
use super::objects;
use super::yaml::{self, Step, at};
use crate::report::export::kustomize::name_pattern;

pub const FILE_NAMES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];

pub fn is_kustomization(file: &Path) -> bool {
    FILE_NAMES.iter().any(|name| file.ends_with(name))
}

pub(super) fn find(kustomization: &Path, rendered: &Value, holder: &Holder<'_>) -> Search {
    let Some(path) = objects::blocks_of(rendered, holder).pop() else {
        return Err(format!(
            "the overlay does not build it; pass the overlay that does, or {}",
            holder.marker_advice()
        ));
    };
    let block = at(rendered, &path).clone();
    Ok(Some(Location { way: Way::Kustomize, file: kustomization.into(), rendered_at: vec![path.clone()], path, block }))
}

/// The file and the path of the holder's block in a patch of the overlay. It makes what is missing of that patch.
pub(super) fn patch_for(
    checkout: &Checkout,
    edits: &mut Edits,
    location: &Location,
    rendered: &Value,
    holder: &Holder<'_>,
) -> Result<(PathBuf, yaml::Path), String> {
    let overlay = checkout.parse(edits, &location.file)?.data[0].take();
    let (folder, id) = (location.file.parent().unwrap_or(Path::new("")), &holder.workload.id);
    let affix = |field: &str| overlay[field].as_str().unwrap_or_default();
    // An overlay applies its patches before it renames anything.
    let name = id.name.strip_prefix(affix("namePrefix")).and_then(|name| name.strip_suffix(affix("nameSuffix")));
    let name = name.unwrap_or(&id.name);
    if let Some(found) = existing_patch(checkout, edits, folder, &overlay, name, holder) {
        return Ok(found);
    }

    let file_name = format!("sizes-{}-{name}.yaml", id.kind.to_ascii_lowercase());
    let file = folder.join(&file_name);
    let patches = overlay["patches"].as_array().map_or(&[][..], Vec::as_slice);
    if !patches.iter().any(|patch| patch["path"] == file_name) {
        if checkout.files.contains_key(&file) || checkout.unread.contains_key(&file) {
            return Err(format!(
                "{} exists, and is not among the overlay's patches; list it or remove it",
                file.display()
            ));
        }
        let identity = json!({"apiVersion": id.api_version, "kind": id.kind, "metadata": {"name": name}});
        edits.insert(file.clone(), edit::document(&identity));
        let entry = json!({"path": file_name, "target": {"kind": id.kind, "name": name_pattern(name)}});
        checkout.set(
            edits,
            &location.file,
            &[Step::Index(0), "patches".into(), Step::Index(patches.len())],
            Some(&entry),
        )?;
    }

    // kustomize moves the containers that a patch names to the front, so those before this one are named too.
    let path = [&[Step::Index(0)], &location.path[1..]].concat();
    if let [list @ .., Step::Index(position), _] = &path[1..] {
        let named = at(&checkout.parse(edits, &file)?.data[0], list).as_array().map_or(0, Vec::len);
        let containers = at(rendered, &[&location.path[..1], list].concat());
        for index in named..=*position {
            let entry = json!({"name": containers[index]["name"]});
            checkout.set(edits, &file, &[&path[..=list.len()], &[Step::Index(index)]].concat(), Some(&entry))?;
        }
    }
    Ok((file, path))
}

/// The last strategic merge patch that has the holder, among those in files of the overlay's own folder.
fn existing_patch(
    checkout: &Checkout,
    edits: &Edits,
    folder: &Path,
    overlay: &Value,
    name: &str,
    holder: &Holder<'_>,
) -> Option<(PathBuf, yaml::Path)> {
    let entries =
        ["patchesStrategicMerge", "patches"].into_iter().filter_map(|list| overlay[list].as_array()).flatten();
    let files = entries.filter_map(|entry| resolve(folder, entry.as_str().or(entry["path"].as_str())?));
    files.filter(|file| file.starts_with(folder)).rev().find_map(|file| {
        let documents = checkout.parse(edits, &file).ok()?.data;
        let is_own = |patch: &Value| objects::is_of_kind(patch, holder.workload) && patch["metadata"]["name"] == name;
        let mut patches = objects::all(&documents).into_iter().filter(|(_, patch)| is_own(patch));
        let path = patches.find_map(|(path, patch)| Some([path, objects::block_in(patch, holder)?].concat()))?;
        Some((file, path))
    })
}
