//! Checks a policy that no API server has seen against its CRD's schema. Decoding alone would pass over a misspelt field,
//! and the policy would then seem to do nothing.

use kube::CustomResourceExt;
use serde_json::{Value, json};

use super::policy::{ClusterSizingPolicy, SizingPolicy};

/// The first unknown field, value of the wrong type, or number out of range.
pub fn policy_fault(policy: &Value, is_cluster_wide: bool) -> Option<String> {
    let crd = if is_cluster_wide { json!(ClusterSizingPolicy::crd()) } else { json!(SizingPolicy::crd()) };
    let is_known = |field: &&String| ["apiVersion", "kind", "metadata", "spec", "status"].contains(&field.as_str());
    if let Some(field) = policy.as_object()?.keys().find(|field| !is_known(field)) {
        return Some(format!("there is no field {field}; settings go under spec"));
    }
    fault(&policy["spec"], &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"], "spec")
}

fn fault(value: &Value, schema: &Value, path: &str) -> Option<String> {
    let expected = schema["type"].as_str().filter(|_| !value.is_null());
    if let Some(expected) = expected.filter(|expected| !is_of_type(value, expected)) {
        return Some(format!("{path} must be of type {expected}"));
    }
    match value {
        Value::Object(fields) => {
            let known = schema["properties"].as_object()?;
            fields.iter().find_map(|(name, field)| match known.get(name) {
                Some(schema) => fault(field, schema, &format!("{path}.{name}")),
                None => {
                    let nearest = known.keys().min_by_key(|known| strsim::damerau_levenshtein(known, name))?;
                    Some(format!("there is no field {path}.{name}; did you mean {nearest}?"))
                }
            })
        }
        Value::Array(items) => items
            .iter()
            .enumerate()
            .find_map(|(index, item)| fault(item, &schema["items"], &format!("{path}[{index}]"))),
        Value::Number(number) => match (number.as_f64()?, schema["minimum"].as_f64(), schema["maximum"].as_f64()) {
            (number, Some(least), _) if number < least => Some(format!("{path} must be at least {least}")),
            (number, _, Some(most)) if number > most => Some(format!("{path} must be at most {most}")),
            _ => None,
        },
        _ => None,
    }
}

fn is_of_type(value: &Value, expected: &str) -> bool {
    match expected {
        "object" => value.is_object(),
        "array" => value.is_array(),
        "string" => value.is_string(),
        "boolean" => value.is_boolean(),
        "integer" => value.is_i64(),
        _ => value.is_number(),
    }
}
