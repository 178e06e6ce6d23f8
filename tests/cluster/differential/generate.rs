//! Seeded pods, policies and namespace constraints. Most pods are admissible, and the constraints
//! lie close enough to them that a careless size would break one.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::support::prelude::*;

const RESOURCES: [&str; 2] = ["cpu", "memory"];

/// Amounts are in millicores or Mi, so that one range serves both resources.
pub struct Generator(StdRng);

impl Generator {
    pub fn new(seed: u64) -> Self {
        Self(StdRng::seed_from_u64(seed))
    }

    fn chance(&mut self, percent: u32) -> bool {
        self.0.random_ratio(percent, 100)
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(&mut self.0).unwrap()
    }

    /// A quantity of at most `amount` and more than `amount - 2`, often oddly spelled.
    fn odd(&mut self, resource: &str, amount: u64) -> String {
        match (resource, self.0.random_range(0..10)) {
            ("cpu", 0) => format!("{}.{:03}", amount / 1000, amount % 1000),
            ("cpu", 1) => format!("{}u", amount * 1000 - 300),
            ("cpu", 2) => format!("{amount}e-3"),
            ("cpu", 3) => format!("+0{amount}m"),
            ("memory", 0) => format!("{}", (amount << 20) - 12_345),
            ("memory", 1) => format!("{}M", (amount << 20) / 1_000_000),
            ("memory", 2) => format!("{}Ki", (amount << 10) - 7),
            ("memory", 3) => format!("{}.9Mi", amount - 1),
            _ => plain(resource, amount),
        }
    }

    /// Requests of at most 300 and limits of at most 900.
    fn container(&mut self, name: &str, class: &str) -> Value {
        let mut container = container(name, "- -");
        let resources = &mut container["resources"];
        for resource in RESOURCES {
            let amount = self.0.random_range(50..=300);
            let request = self.odd(resource, amount);
            let roomy = self.0.random_range(amount + 2..=amount * 3);
            let limit = if self.chance(15) { request.clone() } else { self.odd(resource, roomy) };
            match class {
                "Guaranteed" => resources["limits"][resource] = limit.into(),
                "Burstable" => {
                    if self.chance(85) {
                        resources["requests"][resource] = request.into();
                    }
                    if self.chance(60) {
                        resources["limits"][resource] = limit.into();
                    }
                }
                _ => {}
            }
        }
        if self.chance(10) {
            resources["requests"]["ephemeral-storage"] = "1Gi".into();
        }
        container
    }

    /// An envelope that holds the pod, often with nothing to spare.
    fn envelope(&mut self, spec: &Value) -> Value {
        let pod = json!({"spec": spec});
        let mut envelope = json!({});
        let guaranteed = self.chance(20);
        for resource in RESOURCES {
            let amounts = |first: &'static str, second: &'static str| {
                containers(&pod).map(move |c| {
                    let side = |side: &str| c["resources"][side][resource].as_str();
                    side(first).or(side(second)).map_or(0, |q| ceiling(resource, q))
                })
            };
            let request = amounts("requests", "limits").sum::<u64>().max(50) + self.pick(&[0, 0, 1, 150]);
            let limit = amounts("limits", "limits").fold(request, u64::max) + self.pick(&[0, 1, 400]);
            if guaranteed || self.chance(80) {
                envelope["requests"][resource] = plain(resource, if guaranteed { limit } else { request }).into();
            }
            if guaranteed || self.chance(50) {
                envelope["limits"][resource] = plain(resource, limit).into();
            }
        }
        envelope
    }

    pub fn template(&mut self) -> Value {
        let class = self.pick(&["Burstable", "Burstable", "Burstable", "Burstable", "Guaranteed", "BestEffort"]);
        let count = self.pick(&[1, 1, 2, 3]);
        let regular: Vec<_> = (0..count).map(|n| self.container(&format!("app{n}"), class)).collect();
        let mut init = Vec::new();
        for n in 0..self.pick(&[0, 0, 1, 2]) {
            let restart = self.chance(60).then_some("Always");
            init.push(with(self.container(&format!("init{n}"), class), json!({"restartPolicy": restart})));
        }
        // A pod that the real node matches is also bounded by its size.
        let spec = if self.chance(30) { running_with(&regular) } else { pending_with(&regular) };
        let mut spec = with(spec, json!({"initContainers": init}));
        if self.chance(30) {
            spec["resources"] = self.envelope(&spec);
        }
        spec
    }

    /// The template's pod after another webhook has had its way, differently for each `n`.
    pub fn variant(&mut self, template: &Value, n: usize) -> Value {
        let mut spec = template.clone();
        let mut insert = |list: &str, container| spec[list].as_array_mut().unwrap().insert(0, container);
        match n % 4 {
            0 => insert("containers", self.container("mesh", "Burstable")),
            1 => insert("initContainers", self.container("setup", "Guaranteed")),
            2 => {
                let mesh = self.container("mesh", "Guaranteed");
                insert("initContainers", with(mesh, json!({"restartPolicy": "Always"})));
                spec["activeDeadlineSeconds"] = 600.into();
            }
            _ => {}
        }
        if n % 4 == 3 || spec.get("resources").is_some() {
            spec["resources"] = self.envelope(&spec);
        }
        spec
    }

    pub fn policy(&mut self, template: &Value) -> Value {
        let mut wanted = Vec::new();
        for container in containers(&json!({"spec": template})) {
            let mut entry = json!({"container": container["name"]});
            let omitted = self.pick(&["cpu", "memory", "", "", "", ""]);
            for resource in RESOURCES.into_iter().filter(|&resource| resource != omitted) {
                let most = self.pick(&[60, 400, 400, 1200, 6000]);
                let amount = self.0.random_range(2..=most);
                entry[resource] =
                    if self.chance(30) { unrounded(resource, amount).into() } else { plain(resource, amount).into() };
            }
            wanted.push(entry);
        }
        let mut spec = json!({"source": {"fixed": wanted}, "envelope": self.pick(&["RaiseOnly", "Fit"])});
        for resource in RESOURCES {
            spec[resource]["limits"] = self.pick(&["Keep", "RaiseOnly", "Proportional"]).into();
            for (bound, amounts) in [("min", 20..=150), ("max", 200..=900), ("maxLimit", 900..=4000)] {
                if self.chance(15) {
                    spec[resource][bound] = plain(resource, self.0.random_range(amounts)).into();
                }
            }
            if spec[resource]["limits"] == "Proportional" && self.chance(50) {
                spec[resource]["limitRatio"] = self.pick(&[1.0, 1.5, 3.33, 12.0]).into();
            }
        }
        if self.chance(25) {
            spec["cpu"]["limits"] = "Remove".into();
        }
        spec["qos"] = self.pick(&["Keep", "Relax"]).into();
        spec
    }

    fn both(&mut self, amounts: &[u64]) -> Value {
        let [cpu, memory] = RESOURCES.map(|resource| {
            let amount = self.pick(amounts);
            self.odd(resource, amount)
        });
        json!({"cpu": cpu, "memory": memory})
    }

    /// One item of a LimitRange.
    pub fn limit_range(&mut self) -> Option<Value> {
        let defaults = json!({
            "type": "Container",
            "default": self.both(&[305, 450]),
            "defaultRequest": self.both(&[160, 200]),
        });
        let ratio = json!({"cpu": self.pick(&["3.5", "4", "10"]), "memory": self.pick(&["3", "6.25"])});
        Some(match self.0.random_range(0..7) {
            0 => defaults,
            1 => with(defaults, json!({"min": self.both(&[30, 48]), "max": self.both(&[903, 1000])})),
            2 => with(defaults, json!({"maxLimitRequestRatio": ratio})),
            3 => json!({"type": "Pod", "min": self.both(&[48, 70])}),
            4 => json!({"type": "Pod", "max": self.both(&[1500, 2500])}),
            5 => json!({"type": "Pod", "maxLimitRequestRatio": ratio}),
            _ => return None,
        })
    }

    /// The spec of a ResourceQuota.
    pub fn quota(&mut self) -> Option<Value> {
        let room = self.both(&[1300, 2000, 4000]);
        let requests = json!({"requests.cpu": room["cpu"], "memory": room["memory"]});
        Some(match self.0.random_range(0..10) {
            0 => json!({"hard": requests}),
            1 => json!({"hard": requests, "scopes": ["NotBestEffort"]}),
            2 => json!({"hard": {"limits.memory": room["memory"]}, "scopes": ["NotBestEffort"]}),
            3 => json!({"hard": {"limits.cpu": room["cpu"]}, "scopes": ["Terminating"]}),
            4 => json!({"hard": {"requests.cpu": "900m"}, "scopes": ["NotTerminating"]}),
            _ => return None,
        })
    }
}

fn plain(resource: &str, amount: u64) -> String {
    format!("{amount}{}", if resource == "cpu" { "m" } else { "Mi" })
}

/// Decimal cores, or bytes that make no whole Mi.
fn unrounded(resource: &str, amount: u64) -> String {
    match resource {
        "cpu" => format!("{}.{:03}", amount / 1000, amount % 1000),
        _ => ((amount << 20) - 4321).to_string(),
    }
}

/// The whole amount that covers a quantity made by [`Generator::odd`].
fn ceiling(resource: &str, quantity: &str) -> u64 {
    let number = quantity.trim_end_matches(char::is_alphabetic);
    let scale = match &quantity[number.len()..] {
        "u" => 1e-6,
        "m" => 1e-3,
        "Ki" => 1024.0,
        "M" => 1e6,
        "Mi" => 1_048_576.0,
        _ => 1.0,
    };
    let unit = if resource == "cpu" { 1e-3 } else { 1_048_576.0 };
    (number.parse::<f64>().unwrap() * scale / unit - 1e-6).ceil() as u64
}
