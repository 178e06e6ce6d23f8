//! A workload's declared and steady sizes, in the look of a unified diff.

use anstyle::Style;

use crate::base::resources::{Resource, Resources, Side};
use crate::cli::connect::NamedWorkload;
use crate::cli::output::{BAD, GOOD, HEADING, styled};
use crate::report::preview::Preview;

/// Empty if nothing changes.
pub fn of(workload: &NamedWorkload, preview: &Preview) -> String {
    let (before, after) = (&preview.declared_template, &preview.sized_template);
    let containers = before.containers.iter().zip(&after.containers);
    let stanzas =
        containers.map(|(old, new)| (format!("{}: {}", old.role.list(), old.name), old.resources, new.resources));
    let envelope =
        ("pod-level resources".into(), before.envelope.unwrap_or_default(), after.envelope.unwrap_or_default());
    let changed = stanzas.chain([envelope]).filter(|(_, old, new)| old != new);
    let hunks: Vec<(Style, String)> = changed.flat_map(|(place, old, new)| hunk(&place, old, new)).collect();
    let title = |mark, what| (HEADING, format!("{mark} {}/{workload} ({what})", workload.key.namespace));
    let titles = [title("---", "declared"), title("+++", "steady")].into_iter().filter(|_| !hunks.is_empty());
    titles.chain(hunks.iter().cloned()).map(|(style, line)| styled(style, &line) + "\n").collect()
}

fn hunk(place: &str, old: Resources, new: Resources) -> Vec<(Style, String)> {
    let mut lines = vec![(Style::new(), format!("@@ {place} @@"))];
    for side in Side::ALL {
        let mut values = Vec::new();
        for resource in Resource::ALL {
            let (old, new) = (old[(resource, side)], new[(resource, side)]);
            let versions =
                if old == new { vec![(Style::new(), ' ', old)] } else { vec![(BAD, '-', old), (GOOD, '+', new)] };
            for (style, mark, value) in versions {
                values.extend(value.map(|value| (style, format!("{mark}  {resource}: {value}"))));
            }
        }
        lines.extend((!values.is_empty()).then(|| (Style::new(), format!(" {}:", side.field()))));
        lines.extend(values);
    }
    lines
}
