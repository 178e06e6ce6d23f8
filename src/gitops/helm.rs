//! Finds which of a chart's values feeds each container. It puts a distinct quantity at each path that could be one, has the chart
//! rendered, and sees where those come out.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::location::{Holder, Location, Search, Way};
use super::markers::is_resources_key;
use super::objects;
use super::yaml::{self, Step, Yaml, at};
use crate::patch::template::object_at;
use crate::report::workload::NamedWorkload;

/// Charts label their objects with the name of the release in one of these.
const RELEASE_LABELS: [&str; 2] = ["app.kubernetes.io/instance", "release"];
/// Odd enough to be in no chart, and still within any bounds that one checks.
const FIRST_PROBE: usize = 7001;
/// A mapping with one of these may take a `resources` key that the chart's own values have only as a comment.
const SIGNS_OF_A_CONTAINER: [&str; 4] = ["image", "enabled", "replicaCount", "replicas"];

/// For each path in the values, the blocks that it feeds.
pub struct Feeds {
    values_file: PathBuf,
    by_path: Vec<(Vec<String>, Vec<Fed>)>,
}

struct Fed {
    /// With only its API version, kind and metadata.
    object: Value,
    container: Option<String>,
}

pub fn release_of(workload: &NamedWorkload) -> Option<&str> {
    RELEASE_LABELS.iter().find_map(|label| workload.labels.get(label)).map(|release| release.as_str())
}

/// Whether the rendered chart has this workload.
pub fn has(rendered: &str, workload: &NamedWorkload) -> bool {
    let documents = Yaml::parse(rendered).map(|yaml| yaml.data).unwrap_or_default();
    objects::all(&documents).iter().any(|(_, object)| objects::is_workload(object, workload))
}

impl Feeds {
    /// `values` are all of the release's, its subcharts' too. `render` renders the chart with further values on top.
    pub fn probe(
        values_file: &Path,
        values: &str,
        render: impl Fn(&Value) -> Result<String, String>,
    ) -> Result<Self, String> {
        let mut paths = Vec::new();
        candidates(&Yaml::parse(values)?.data[0], &mut Vec::new(), &mut paths);
        let mut feeds = Self { values_file: values_file.into(), by_path: Vec::new() };
        feeds.try_paths(&paths, &render);
        Ok(feeds)
    }

    /// A path that is no block of resources can break the chart, so then each half is tried apart.
    fn try_paths(&mut self, paths: &[Vec<String>], render: &impl Fn(&Value) -> Result<String, String>) {
        let probe = |position: usize| json!({"cpu": format!("{}m", FIRST_PROBE + position), "memory": format!("{}Mi", FIRST_PROBE + position)});
        let mut values = json!({});
        for (position, path) in paths.iter().enumerate() {
            path.iter().map(String::as_str).fold(&mut values, object_at)["requests"] = probe(position);
        }
        let Ok(rendered) = render(&values).and_then(|text| Yaml::parse(&text)) else {
            if paths.len() > 1 {
                paths.chunks(paths.len().div_ceil(2)).for_each(|half| self.try_paths(half, render));
            }
            return;
        };
        for (position, path) in paths.iter().enumerate() {
            let mut fed = Vec::new();
            for (_, object) in objects::all(&rendered.data) {
                for (container, block) in objects::blocks(object) {
                    if at(object, &block)["requests"]["cpu"] == probe(position)["cpu"] {
                        let object = json!({"apiVersion": object["apiVersion"], "kind": object["kind"], "metadata": object["metadata"]});
                        fed.push(Fed { object, container: container.map(String::from) });
                    }
                }
            }
            self.by_path.push((path.clone(), fed));
        }
    }

    pub(super) fn find(&self, rendered: &Value, holder: &Holder<'_>, known: &[Holder<'_>]) -> Search {
        let Some(own) = objects::blocks_of(rendered, holder).pop() else { return Ok(None) };
        let feeds_it = self.by_path.iter().filter(|(_, all)| all.iter().any(|fed| fed.is(holder)));
        // A global value may have been tried apart from the one that overrides it.
        let Some((path, fed)) = feeds_it.min_by_key(|(_, fed)| fed.len()) else {
            return Err(format!("no value named resources reaches it; if another does, {}", holder.marker_advice()));
        };
        let mut rendered_at = Vec::new();
        for fed in fed {
            let Some(sharer) = known.iter().find(|other| fed.is(other)) else {
                let (kind, name) = (fed.object["kind"].as_str(), fed.object["metadata"]["name"].as_str());
                let other = [kind, name, fed.container.as_deref()].into_iter().flatten().collect::<Vec<_>>().join("/");
                return Err(format!(
                    "the value {} also feeds {other}, whose needs are not known; give that a value of its own",
                    path.join(".")
                ));
            };
            rendered_at.extend(objects::blocks_of(rendered, sharer));
        }
        let path: yaml::Path = [Step::Index(0)].into_iter().chain(path.iter().map(|key| key.as_str().into())).collect();
        Ok(Some(Location {
            way: Way::Helm,
            file: self.values_file.clone(),
            path,
            block: at(rendered, &own).clone(),
            rendered_at,
        }))
    }
}

impl Fed {
    fn is(&self, holder: &Holder<'_>) -> bool {
        self.container.as_deref() == holder.container && objects::is_workload(&self.object, holder.workload)
    }
}

/// Lists are left out, since a values file replaces a list whole.
fn candidates(values: &Value, path: &mut Vec<String>, all: &mut Vec<Vec<String>>) {
    let Some(entries) = values.as_object() else { return };
    let is_container = path.is_empty() || SIGNS_OF_A_CONTAINER.iter().any(|sign| entries.contains_key(*sign));
    if is_container && !entries.contains_key("resources") {
        all.push([&path[..], &["resources".into()]].concat());
    }
    for (key, child) in entries {
        path.push(key.clone());
        let is_block = child.as_object().map_or(child.is_null(), |block| {
            block.is_empty() || block.contains_key("requests") || block.contains_key("limits")
        });
        // Some charts have one such key, with a block for each container under it.
        if is_block && path.iter().rev().take(2).any(|key| is_resources_key(key)) {
            all.push(path.clone());
        } else if key != "global" || path.len() == 1 {
            candidates(child, path, all);
        }
        path.pop();
    }
}
