//! A workload's declared and steady sizes, laid out like a unified diff. It has a hunk for each container that changes,
//! and one for the pod-level resources. It is for reading, and `patch` cannot apply it.

use anstyle::Style;

use crate::base::resources::{Resource, Resources, Side};
use crate::report::preview::Preview;
use crate::report::text::{BAD, GOOD, HEADING, styled};
use crate::report::workload::NamedWorkload;

/// Empty if nothing changes.
pub fn of(workload: &NamedWorkload, preview: &Preview) -> String {
    let (before, after) = (&preview.committed_template, &preview.sized_template);
    let mut hunks = String::new();
    for (old, new) in before.containers.iter().zip(&after.containers) {
        hunks += &hunk(&format!("{}: {}", old.role.list(), old.name), old.resources, new.resources);
    }
    hunks += &hunk("pod-level resources", before.envelope.unwrap_or_default(), after.envelope.unwrap_or_default());
    if hunks.is_empty() {
        return hunks;
    }
    let title = |mark, what| line(HEADING, &format!("{mark} {}/{workload} ({what})", workload.key.namespace));
    [title("---", "declared"), title("+++", "steady"), hunks].concat()
}

fn hunk(place: &str, old: Resources, new: Resources) -> String {
    if old == new {
        return String::new();
    }
    let mut text = line(Style::new(), &format!("@@ {place} @@"));
    for side in Side::ALL {
        let mut values = String::new();
        for resource in Resource::ALL {
            let (old, new) = (old[(resource, side)], new[(resource, side)]);
            let versions =
                if old == new { vec![(Style::new(), ' ', old)] } else { vec![(BAD, '-', old), (GOOD, '+', new)] };
            for (style, mark, value) in versions {
                if let Some(value) = value {
                    values += &line(style, &format!("{mark}  {resource}: {value}"));
                }
            }
        }
        if !values.is_empty() {
            text += &line(Style::new(), &format!(" {}:", side.field()));
            text += &values;
        }
    }
    text
}

fn line(style: Style, text: &str) -> String {
    styled(style, text) + "\n"
}
