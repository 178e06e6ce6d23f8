//! The CustomResourceDefinitions, generated from the wire types.

use kube::CustomResourceExt;
use serde_json::{Value, json};

use super::checkpoint::UsageCheckpoint;
use super::policy::{ClusterSizingPolicy, SizingPolicy};
use super::workload_size::WorkloadSize;
use crate::base::resources::Resource;

/// Up to 1.33 the server prices a rule on a quantity as if it were megabytes long, so no list can afford one for every
/// item. The first few get rules of their own, and podfit checks the rest when it reads the policy.
const CHECKED_CONTAINERS: usize = 8;

/// The definitions as one YAML stream. The CEL function `quantity` needs Kubernetes 1.29, so older servers
/// take them without `quantity_rules`; podfit makes the same checks again when it reads a policy.
pub fn render(quantity_rules: bool) -> Result<String, impl std::error::Error + Send + Sync + 'static> {
    let policy_columns = [
        column("Kind", "string", ".spec.target.kind"),
        column("Target", "string", ".spec.target.name"),
        column("Mode", "string", ".spec.mode"),
        column("Matched", "integer", ".status.matched"),
        column("Valid", "string", r#".status.conditions[?(@.type=="Valid")].status"#),
    ];
    let record_columns = [
        column("Mode", "string", ".status.mode"),
        column("Phase", "string", ".status.phase"),
        column("CPU", "string", ".status.summary.cpu"),
        column("Memory", "string", ".status.summary.memory"),
        column("Pods", "string", ".status.summary.pods"),
        column("Reason", "string", ".status.summary.reason"),
    ];
    let mut workload_size = definition(json!(WorkloadSize::crd()), &record_columns, quantity_rules);
    // podfit is a WorkloadSize's only writer. With no status subresource one call creates it whole, and backups keep it.
    if let Some(version) = workload_size["spec"]["versions"][0].as_object_mut() {
        version.remove("subresources");
    }
    [
        definition(json!(SizingPolicy::crd()), &policy_columns, quantity_rules),
        definition(json!(ClusterSizingPolicy::crd()), &policy_columns, quantity_rules),
        workload_size,
        definition(json!(UsageCheckpoint::crd()), &[column("Saved", "date", ".spec.savedAt")], quantity_rules),
    ]
    .iter()
    .map(|definition| serde_saphyr::to_string(definition).map(|yaml| format!("---\n{yaml}")))
    .collect()
}

fn column(name: &str, kind: &str, path: &str) -> Value {
    json!({"name": name, "type": kind, "jsonPath": path})
}

fn definition(mut crd: Value, columns: &[Value], quantity_rules: bool) -> Value {
    let version = &mut crd["spec"]["versions"][0];
    let age = column("Age", "date", ".metadata.creationTimestamp");
    version["additionalPrinterColumns"] = columns.iter().cloned().chain([age]).collect();
    let schema = &mut version["schema"]["openAPIV3Schema"];
    if let Some(containers) = schema.pointer_mut("/properties/spec/properties/containers") {
        containers["x-kubernetes-validations"] = (0..CHECKED_CONTAINERS).flat_map(bounds_rules).collect();
    }
    tidy(schema, quantity_rules);
    crd
}

fn bounds_rules(position: usize) -> [Value; 2] {
    Resource::ALL.map(|resource| {
        let own = format!("self[{position}].{resource}");
        let is_unset = format!("size(self) <= {position} || !has({own}) || !has({own}.min) || !has({own}.max)");
        let rule = format!("{is_unset} || !quantity(string({own}.min)).isGreaterThan(quantity(string({own}.max)))");
        json!({"rule": rule, "message": format!("containers[{position}].{resource}.min must not be above max")})
    })
}

/// Drops what the derive adds and podfit does not want. Without `nullable`, the server prunes a `null` as absent.
fn tidy(schema: &mut Value, quantity_rules: bool) {
    let Some(keywords) = schema.as_object_mut() else { return };
    keywords.retain(|keyword, value| match keyword.as_str() {
        "default" | "nullable" | "title" => false,
        "format" => value == "date-time" || value == "int32" || value == "int64",
        _ => true,
    });
    for (keyword, value) in keywords {
        match (keyword.as_str(), value) {
            ("description", Value::String(text)) => *text = text.replace('\n', " "),
            ("enum", Value::Array(choices)) => choices.retain(|choice| !choice.is_null()),
            ("x-kubernetes-validations", Value::Array(rules)) if !quantity_rules => {
                rules.retain(|rule| !rule["rule"].to_string().contains("quantity("));
            }
            ("properties", Value::Object(fields)) => fields.values_mut().for_each(|field| tidy(field, quantity_rules)),
            ("items" | "additionalProperties", inner) => tidy(inner, false),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_schema_sets_no_defaults() {
        assert!(!render(true).unwrap().lines().any(|line| line.trim_start().starts_with("default:")));
    }

    #[test]
    fn older_servers_get_every_rule_but_those_on_quantities() {
        let yaml = render(false).unwrap();
        assert!(!yaml.contains("quantity(") && yaml.contains("give at most one source"));
        assert!(render(true).unwrap().contains("quantity("));
    }
}
