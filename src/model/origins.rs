//! Which policy each setting in force came from, for `explain`. It runs the real merge and notes each choice as it is
//! made, so it has no rules of its own about which policy wins.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Value, json};

use super::policy::Policy;
use super::settings::Settings;
use super::settings::layers::{Observer, Origin, Rank};
use crate::api::MODE_LABEL;
use crate::api::policy::ResourceTuning;
use crate::base::resources::Resource;

pub const DEFAULT: &str = "default";

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Setting {
    /// As it is written in a policy, such as `cpu.min`.
    pub field: String,
    pub value: Value,
    pub from: String,
}

/// `settings` must have been merged from `policies`, which are ranked best first.
///
/// The settings that always have a value come first. The others follow by policy, and then by name.
pub fn origins(settings: &Settings<'_>, policies: &[&Policy]) -> Vec<Setting> {
    let mut choices = Choices::default();
    // The merged mode is at most the label's, so as a ceiling it leads to the same choices.
    let merged = Settings::merge_observed(settings.mode, policies, &mut choices);
    for resource in Resource::ALL {
        // These get their defaults after the merge, since a container's settings may set them first.
        let rules = merged.envelope_rules(resource);
        for (name, value) in
            [("change", json!(rules.change)), ("min", json!(rules.min)), ("limits", json!(rules.limits))]
        {
            let field = format!("{resource}.{name}");
            let origin = choices.optional.remove(&field).map_or(Origin::Default, |(rank, _)| Origin::Policy(rank));
            choices.required.push((field, value, origin));
        }
    }

    let mut optional = Vec::from_iter(choices.optional);
    optional.sort_by_key(|(_, (rank, _))| *rank);
    let optional = optional.into_iter().map(|(field, (rank, value))| (field, value, Origin::Policy(rank)));
    let describe = |(field, value, origin)| Setting {
        field,
        value: without_nulls(value),
        from: match origin {
            Origin::Policy(rank) => policies[rank].to_string(),
            Origin::NamespaceLabel => format!("the label {MODE_LABEL}"),
            Origin::Default => DEFAULT.into(),
        },
    };
    choices.required.into_iter().chain(optional).map(describe).collect()
}

#[derive(Default)]
struct Choices {
    required: Vec<(String, Value, Origin)>,
    optional: BTreeMap<String, (Rank, Value)>,
}

impl Observer for Choices {
    fn required(&mut self, field: &'static str, value: &impl Serialize, origin: Origin) {
        self.required.push((field.into(), json!(value), origin));
    }

    fn optional(&mut self, field: &'static str, value: &impl Serialize, rank: Rank) {
        self.optional.insert(field.into(), (rank, json!(value)));
    }

    /// A field came from the policy with which it first appears.
    fn resource(&mut self, resource: Resource, merged: &ResourceTuning, rank: Rank) {
        let Value::Object(fields) = without_nulls(json!(merged)) else { return };
        for (name, value) in fields {
            self.optional.entry(format!("{resource}.{name}")).or_insert((rank, value));
        }
    }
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
    use crate::api::policy::{ClusterSizingPolicySpec, Mode};
    use crate::fixtures::policy;

    #[test]
    fn each_setting_names_the_policy_that_won() {
        let team = policy("team", &json!({"mode": "Auto", "cpu": {"min": "50m"}, "persist": {"when": "Never"}}));
        let shared = json!({"mode": "Initial", "cpu": {"min": "20m", "max": "4"}, "persist": {"strategy": "Rollout"}});
        let shared = policy("cluster-all", &shared);
        let found = |ceiling, field: &str| {
            let policies = [&team, &shared];
            let all = origins(&Settings::merge(ceiling, &policies), &policies);
            all.into_iter()
                .find(|setting| setting.field == field)
                .map(|setting| format!("{} {}", setting.value, setting.from))
                .unwrap()
        };
        assert_eq!(found(Mode::Auto, "mode"), r#""Initial" ClusterSizingPolicy cluster-all"#);
        assert_eq!(found(Mode::Recommend, "mode"), r#""Recommend" the label podfit.dev/mode"#);
        assert_eq!(found(Mode::Auto, "cpu.min"), r#""50m" SizingPolicy team"#);
        assert_eq!(found(Mode::Auto, "cpu.max"), r#""4" ClusterSizingPolicy cluster-all"#);
        assert_eq!(found(Mode::Auto, "persist"), r#"{"when":"Never"} SizingPolicy team"#);
        assert_eq!(found(Mode::Auto, "memory.min"), r#""32Mi" default"#);
    }

    #[test]
    fn a_policy_that_lost_is_not_named_even_if_it_has_the_winning_value() {
        let best = policy("best", &json!({"mode": "Auto", "paused": false}));
        let strict = json!({"mode": "Initial", "paused": true});
        let policies = [&best, &policy("lost", &strict), &policy("cluster-all", &strict)];
        let all = origins(&Settings::merge(Mode::Auto, &policies), &policies);
        assert_eq!([&all[0].field, &all[1].field], ["mode", "paused"]);
        assert_eq!([&all[0].from, &all[1].from], ["ClusterSizingPolicy cluster-all"; 2]);
    }

    /// It fails when a field is added to the CRD and not to the merge, or is picked under the wrong name.
    #[test]
    fn every_field_of_a_policy_is_merged_under_its_own_name() {
        let resource = json!({
            "change": "Up", "min": "1Mi", "max": "2Mi", "limits": "Keep", "maxLimit": "3Mi", "maxStepPercent": 4,
            "percentile": 5.5, "marginPercent": 6, "minChangePercent": 7, "limitRatio": 2.5,
        });
        let spec = json!({
            "mode": "Initial", "paused": true, "source": {"vpa": {"name": "web"}}, "profile": "Steady",
            "minHistory": "1d", "cpu": resource, "memory": resource, "containers": [{"name": "app"}],
            "envelope": "Fit", "disruption": "Evict", "startupBoost": {"factor": 1.5}, "persist": {"when": "Never"},
            "rescue": {"mode": "Disabled"}, "guardrails": [], "groups": {"by": "Ordinal"}, "hpa": {"mode": "Hold", "surge": 1.5}, "qos": "Relax",
            "pacing": {
                "observe": "1m", "canaryPercent": 2, "promote": "Manual", "cooldown": "3m", "maxParallel": 4,
                "windows": [],
            },
        });
        let policies = [&policy("cluster-all", &spec)];
        let mut merged = json!({});
        for setting in origins(&Settings::merge(Mode::Auto, &policies), &policies) {
            assert_eq!(setting.from, "ClusterSizingPolicy cluster-all", "{}", setting.field);
            *setting.field.split('.').fold(&mut merged, |parent, name| &mut parent[name]) = setting.value;
        }
        assert_eq!(merged, spec);

        // Serializing writes null for each field that is not set.
        let whole = json!(serde_json::from_value::<ClusterSizingPolicySpec>(spec).unwrap());
        let fields = [&whole, &whole["pacing"], &whole["cpu"]].into_iter().flat_map(|part| part.as_object().unwrap());
        let mut unset: Vec<&String> = fields.filter(|(_, value)| value.is_null()).map(|(name, _)| name).collect();
        unset.sort();
        assert_eq!(unset, ["namespaceSelector", "priority", "target"], "only these choose among policies");
    }
}
