//! Finds a size by the comment `# podfit: NAMESPACE/KIND/NAME/CONTAINER`, on the line of a `resources` key or just above it.

use std::path::PathBuf;

use super::checkout::Checkout;
use super::location::{Holder, Location, Search, Way};
use super::manifests::Parsed;
use super::yaml::{Kind, Node, Path, Step, at};

pub struct Marker {
    names: String,
    file: PathBuf,
    line: usize,
    /// `None` if it is on no such key.
    location: Option<Location>,
}

pub fn all(checkout: &Checkout, parsed: &Parsed<'_>) -> Vec<Marker> {
    let mut markers = Vec::new();
    for (file, yaml) in parsed {
        let comments = yaml.comments.iter().filter_map(|(at, text)| Some((*at, text.trim().strip_prefix("podfit:")?)));
        let (text, mut keys) = (&checkout.files[*file], None);
        for (position, names) in comments {
            let keys = keys.get_or_insert_with(|| {
                let mut keys = Vec::new();
                yaml.nodes
                    .iter()
                    .enumerate()
                    .for_each(|(index, root)| resources_keys(root, &mut vec![Step::Index(index)], &mut keys));
                keys
            });
            let location = marked_key(text, position, keys).map(|path| Location {
                way: Way::Marker,
                file: file.into(),
                path: path.clone(),
                block: at(&yaml.data, path).clone(),
                rendered_at: Vec::new(),
            });
            let names = names.split_whitespace().next().unwrap_or_default().into();
            markers.push(Marker {
                names,
                file: file.into(),
                line: text[..position].matches('\n').count() + 1,
                location,
            });
        }
    }
    markers
}

fn marked_key<'a>(text: &str, comment: usize, keys: &'a [(usize, Path)]) -> Option<&'a Path> {
    let line_start = text[..comment].rfind('\n').map_or(0, |end| end + 1);
    if !text[line_start..comment].trim_matches([' ', '\t', '\u{feff}']).is_empty() {
        return keys.iter().find(|(start, _)| (line_start..comment).contains(start)).map(|(_, path)| path);
    }
    let (start, path) = keys.iter().find(|(start, _)| *start > comment)?;
    let mut between = text[comment..*start].lines().map(|line| line.trim_start_matches([' ', '\t', '-']));
    between.all(|line| line.is_empty() || line.starts_with('#')).then_some(path)
}

/// In the order of the text, each with its position there.
fn resources_keys(node: &Node, path: &mut Path, keys: &mut Vec<(usize, Path)>) {
    let children: Vec<(Step, Option<&Node>, &Node)> = match &node.kind {
        Kind::Mapping { entries, .. } => {
            entries.iter().map(|(key, value)| (key.text().unwrap_or_default().into(), Some(key), value)).collect()
        }
        Kind::Sequence { items, .. } => {
            items.iter().enumerate().map(|(index, item)| (Step::Index(index), None, item)).collect()
        }
        _ => return,
    };
    for (step, key, child) in children {
        path.push(step);
        keys.extend(
            key.filter(|key| key.text().is_some_and(is_resources_key)).map(|key| (key.span.start, path.clone())),
        );
        resources_keys(child, path, keys);
        path.pop();
    }
}

/// Charts and operators also have keys such as `sidecarResources`.
pub fn is_resources_key(key: &str) -> bool {
    key.to_ascii_lowercase().ends_with("resources")
}

impl Marker {
    fn place(&self) -> String {
        format!("{}:{}", self.file.display(), self.line)
    }

    /// Why it can never apply, if it cannot.
    pub fn fault(&self) -> Option<String> {
        let is_complete = (3..=4).contains(&self.names.split('/').count()) && !self.names.split('/').any(str::is_empty);
        (!is_complete)
            .then(|| format!("The marker at {} is ignored; write it as NAMESPACE/KIND/NAME/CONTAINER.", self.place()))
    }

    /// Another holder that shares its block, and that is not among `known`.
    fn unknown_sharer<'a>(&self, markers: &'a [Self], known: &[Holder<'_>]) -> Option<&'a str> {
        let shares = |other: &&Self| {
            self.location.as_ref().zip(other.location.as_ref()).is_some_and(|(own, other)| own.is_same_as(other))
        };
        let mut sharers = markers.iter().filter(shares).map(|other| other.names.as_str());
        sharers.find(|names| !known.iter().any(|holder| holder.name().eq_ignore_ascii_case(names)))
    }
}

pub fn find(markers: &[Marker], holder: &Holder<'_>, known: &[Holder<'_>]) -> Search {
    let name = holder.name();
    let mut own = markers.iter().filter(|marker| marker.names.eq_ignore_ascii_case(&name));
    let Some(marker) = own.next() else { return Ok(None) };
    if let Some(second) = own.next() {
        return Err(format!("it has a marker at both {} and {}; remove one", marker.place(), second.place()));
    }
    if let Some(other) = marker.unknown_sharer(markers, known) {
        return Err(format!("the value at {} is also that of {other}; export both together", marker.place()));
    }
    let misplaced = || format!("the marker at {} is not on a resources key; move it there", marker.place());
    marker.location.clone().map(Some).ok_or_else(misplaced)
}
