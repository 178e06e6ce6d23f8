//! Decodes what the API server sends. Parts of an object, such as its `managedFields`, are JSON of the writer's own, which
//! may be nested more deeply or hold larger numbers than the decoder takes. Only that part is then left out.

use std::collections::BTreeMap;

use serde_json::Value;
use serde_json::value::RawValue;

/// As far as `fieldsV1` in an entry of `managedFields`, in an object that is an item of a list.
const DEEPEST_SALVAGE: usize = 6;

pub fn decode(text: &[u8]) -> serde_json::Result<Value> {
    serde_json::from_slice(text).or_else(|_| Ok(salvage(serde_json::from_slice(text)?, DEEPEST_SALVAGE)))
}

fn salvage(raw: &RawValue, levels: usize) -> Value {
    let text = raw.get();
    if let Ok(whole) = serde_json::from_str(text) {
        return whole;
    }
    let Some(levels) = levels.checked_sub(1) else { return Value::Null };
    if let Ok(fields) = serde_json::from_str::<BTreeMap<String, &RawValue>>(text) {
        return fields.into_iter().map(|(name, field)| (name, salvage(field, levels))).collect();
    }
    match serde_json::from_str::<Vec<&RawValue>>(text) {
        Ok(items) => items.into_iter().map(|item| salvage(item, levels)).collect(),
        Err(_) => Value::Null,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_part_that_cannot_be_decoded_costs_only_itself() {
        let nested = |depth| format!("{}1{}", r#"{"f:a":"#.repeat(depth), "}".repeat(depth));
        for part in [nested(200), nested(10_000), r#"{"a":1e999}"#.into(), r#"{"\ud800":{}}"#.into()] {
            let entries = format!(r#"[{{"manager":"odd","fieldsV1":{part}}},{{"manager":"kubelet"}}]"#);
            let event = format!(r#"{{"object":{{"metadata":{{"managedFields":{entries},"name":"web"}}}}}}"#);
            let metadata = &decode(event.as_bytes()).unwrap()["object"]["metadata"];
            assert_eq!([&metadata["name"], &metadata["managedFields"][1]["manager"]], ["web", "kubelet"]);
        }
        assert!(decode(br#"{"object":{"#).is_err());
    }
}
