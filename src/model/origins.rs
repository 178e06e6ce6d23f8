//! Which policy each setting in force came from.

use serde::Serialize;
use serde_json::{Value, json};

use super::policy::Policy;
use super::settings::Settings;
use crate::api::MODE_LABEL;
use crate::base::resources::Resource;

pub const DEFAULT: &str = "default";

/// These choose among policies, and are no settings.
const NOT_SETTINGS: [&str; 2] = ["target", "priority"];
/// The fields of these are merged one by one. Anything else is taken whole.
const MERGED_BY_FIELD: [&str; 3] = ["cpu", "memory", "pacing"];

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Setting {
    /// As it is written in a policy, such as `cpu.min`.
    pub field: String,
    pub value: Value,
    pub from: String,
}

/// `settings` must have been merged from `policies`, which are ranked best first.
pub fn origins(settings: &Settings<'_>, policies: &[&Policy]) -> Vec<Setting> {
    let written: Vec<Setting> = policies.iter().flat_map(|policy| written_by(policy)).collect();
    // A mode or a pause may come from a worse policy than the best one that sets it, so the value decides.
    let with_origin = |(field, value): (String, Value)| {
        let setter = written.iter().find(|own| own.field == field && own.value == value);
        let otherwise = if field == "mode" { format!("the label {MODE_LABEL}") } else { DEFAULT.into() };
        Setting { from: setter.map_or(otherwise, |setter| setter.from.clone()), field, value }
    };
    let mut all: Vec<Setting> = always_in_force(settings).into_iter().map(with_origin).collect();
    for setting in written {
        if all.iter().all(|own| own.field != setting.field) {
            all.push(setting);
        }
    }
    all
}

/// The settings that have a value even when no policy gives one.
fn always_in_force(settings: &Settings<'_>) -> Vec<(String, Value)> {
    let of_resource = |resource: Resource| {
        let rules = settings.envelope_rules(resource);
        [("change", json!(rules.change)), ("min", json!(rules.min)), ("limits", json!(rules.limits))]
            .map(|(field, value)| (format!("{resource}.{field}"), value))
    };
    let general = [
        ("mode", json!(settings.mode)),
        ("paused", json!(settings.is_paused)),
        ("profile", json!(settings.profile)),
        ("minHistory", json!(settings.min_history)),
        ("envelope", json!(settings.envelope)),
        ("disruption", json!(settings.disruption)),
        ("rescue", json!({"mode": settings.rescue})),
        ("pacing.canaryPercent", json!(settings.canary_percent)),
        ("pacing.observe", json!(settings.observe)),
        ("pacing.promote", json!(settings.promote)),
        ("pacing.cooldown", json!(settings.cooldown)),
    ];
    let general = general.into_iter().map(|(field, value)| (field.into(), value));
    general.chain(Resource::ALL.into_iter().flat_map(of_resource)).collect()
}

fn written_by(policy: &Policy) -> Vec<Setting> {
    let Ok(Value::Object(mut spec)) = policy.tuning.as_ref().map(|tuning| json!(tuning)) else { return Vec::new() };
    spec.insert("guardrails".into(), json!(policy.guardrails));
    let fields = spec.into_iter().filter(|(field, _)| !NOT_SETTINGS.contains(&field.as_str()));
    let leaves = fields.flat_map(|(field, value)| match value {
        Value::Object(parts) if MERGED_BY_FIELD.contains(&field.as_str()) => {
            parts.into_iter().map(|(part, value)| (format!("{field}.{part}"), value)).collect()
        }
        whole => vec![(field, whole)],
    });
    let set = leaves.filter(|(_, value)| !value.is_null());
    set.map(|(field, value)| Setting { field, value: without_nulls(value), from: policy.to_string() }).collect()
}

fn without_nulls(value: Value) -> Value {
    match value {
        Value::Object(fields) => {
            let set = fields.into_iter().filter(|(_, value)| !value.is_null());
            set.map(|(field, value)| (field, without_nulls(value))).collect()
        }
        Value::Array(items) => items.into_iter().map(without_nulls).collect(),
        plain => plain,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::policy::Mode;
    use crate::fixtures::policy;

    #[test]
    fn each_setting_names_the_policy_that_won() {
        let own = policy("own", &json!({"mode": "Auto", "cpu": {"min": "50m"}, "persist": {"when": "Never"}}));
        let shared = json!({"mode": "Initial", "cpu": {"min": "20m", "max": "4"}, "persist": {"strategy": "Rollout"}});
        let shared = policy("cluster-all", &shared);
        let found = |ceiling, field: &str| {
            let policies = [&own, &shared];
            let all = origins(&Settings::merge(ceiling, &policies), &policies);
            all.into_iter().find(|own| own.field == field).map(|own| format!("{} {}", own.value, own.from)).unwrap()
        };
        assert_eq!(found(Mode::Auto, "mode"), r#""Initial" ClusterSizingPolicy cluster-all"#);
        assert_eq!(found(Mode::Recommend, "mode"), r#""Recommend" the label podfit.dev/mode"#);
        assert_eq!(found(Mode::Auto, "cpu.min"), r#""50m" SizingPolicy own"#);
        assert_eq!(found(Mode::Auto, "cpu.max"), r#""4" ClusterSizingPolicy cluster-all"#);
        assert_eq!(found(Mode::Auto, "persist"), r#"{"when":"Never"} SizingPolicy own"#);
        assert_eq!(found(Mode::Auto, "memory.min"), r#""32Mi" default"#);
    }
}
