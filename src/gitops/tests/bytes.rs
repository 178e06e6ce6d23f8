//! An edit changes the intended value, and no other byte.

use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};

use crate::gitops::edit::set;
use crate::gitops::yaml::{Step, joined};

fn edited(text: &str, keys: &str, new: Option<&str>) -> String {
    let path = joined(&[Step::Index(0)], &keys.split('.').collect::<Vec<_>>());
    set(text, &path, new.map(Value::from).as_ref()).unwrap_or_else(|cause| panic!("{text:?}: {cause}"))
}

#[test]
fn what_is_added_is_in_the_style_of_the_file() {
    for (before, after) in [
        ("r:\n    q:\n        cpu: '1' # why\n", "r:\n    q:\n        cpu: '250m' # why\n"),
        ("\u{feff}a:\r\n   b: 1", "\u{feff}a:\r\n   b: 1\r\nr:\r\n   q:\r\n      cpu: 250m"),
        ("r: {} # podfit: x\n  # limits:\n", "r: # podfit: x\n  q:\n    cpu: 250m\n  # limits:\n"),
        ("r:\n\nb: 1\n", "r:\n  q:\n    cpu: 250m\n\nb: 1\n"),
        ("r:\n  q:\n    cpu:\nb: 1\n", "r:\n  q:\n    cpu: 250m\nb: 1\n"),
        ("r: {q: {memory: 1Gi}}\n", "r: {q: {memory: 1Gi, cpu: 250m}}\n"),
        ("{\n\t\"r\": {\"q\": {\"cpu\": 1}}\n}", "{\n\t\"r\": {\"q\": {\"cpu\": \"250m\"}}\n}"),
        ("{\n  \"a\": 1\n}", "{\n  \"a\": 1,\n  \"r\": {\"q\": {\"cpu\": \"250m\"}}\n}"),
        ("# nothing yet\n", "# nothing yet\nr:\n  q:\n    cpu: 250m\n"),
        ("", "r:\n  q:\n    cpu: 250m\n"),
    ] {
        assert_eq!(edited(before, "r.q.cpu", Some("250m")), after);
    }
}

#[test]
fn a_removal_takes_its_line_and_a_mapping_that_it_leaves_empty() {
    for (before, after) in [
        ("r:\n  limits:\n    cpu: 1\n    memory: 1Gi\n", "r:\n  limits:\n    memory: 1Gi\n"),
        ("r:\r\n  a: 1\r\n  limits:\r\n    cpu: 1\r\n", "r:\r\n  a: 1\r\n"),
        ("r: {limits: {cpu: 1, memory: 1Gi}}", "r: {limits: {memory: 1Gi}}"),
        ("r: {limits: {memory: 1Gi, cpu: 1}}", "r: {limits: {memory: 1Gi}}"),
    ] {
        assert_eq!(edited(before, "r.limits.cpu", None), after);
    }
}

#[test]
fn a_file_that_expands_or_nests_without_end_is_refused() {
    let laughs: String = (1..40).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1)).collect();
    for text in [format!("a0: &a0 x\n{laughs}"), "- ".repeat(100_000)] {
        assert!(set(&text, &[Step::Index(0), "r".into()], None).is_err());
    }
}

/// Writes data as people might.
struct Typist {
    random: StdRng,
    indent: usize,
}

impl Typist {
    fn comment(&mut self) -> &'static str {
        ["", "", "", " # cpu: 9", "   #é: {\"", "\n# resources:", "\n"].choose(&mut self.random).unwrap()
    }

    fn scalar(&mut self, text: &str) -> String {
        let quote = ["", "'", "\""].choose(&mut self.random).unwrap();
        format!("{quote}{text}{quote}")
    }

    fn entries<'a>(&mut self, value: &'a Value) -> Vec<(&'a String, &'a Value)> {
        let mut entries: Vec<_> = value.as_object().unwrap().iter().collect();
        entries.shuffle(&mut self.random);
        entries
    }

    fn flow(&mut self, value: &Value, column: usize) -> String {
        let comma = if self.random.random_bool(0.3) { format!(",\n{:1$}", "", column + 1) } else { ", ".into() };
        match value {
            Value::String(text) if text.contains('\n') => value.to_string(),
            Value::String(text) => self.scalar(text),
            Value::Array(items) => {
                format!("[{}]", items.iter().map(|item| self.flow(item, column)).collect::<Vec<_>>().join(&comma))
            }
            Value::Object(_) => {
                let entries = self
                    .entries(value)
                    .into_iter()
                    .map(|(key, child)| format!("{}: {}", self.scalar(key), self.flow(child, column)));
                format!("{{{}}}", entries.collect::<Vec<_>>().join(&comma))
            }
            _ => "null".into(),
        }
    }

    /// With no indentation on its first line.
    fn mapping(&mut self, value: &Value, column: usize) -> String {
        let entries =
            self.entries(value).into_iter().map(|(key, child)| format!("{key}:{}", self.after_key(child, column)));
        entries.collect::<Vec<_>>().join(&format!("\n{:column$}", ""))
    }

    fn after_key(&mut self, value: &Value, column: usize) -> String {
        let (inner, is_block) = (column + self.indent, self.random.random_bool(0.75));
        match value {
            Value::Null if is_block => self.comment().into(),
            Value::String(text) if text.contains('\n') => format!(" |\n{:inner$}{}", "", text.trim_end()),
            Value::Object(entries) if is_block && !entries.is_empty() => {
                format!("{}\n{:inner$}{}", self.comment(), "", self.mapping(value, inner))
            }
            Value::Array(items) if is_block => {
                let dash = if self.random.random() { column } else { inner };
                items.iter().map(|item| format!("\n{:dash$}- {}", "", self.mapping(item, dash + 2))).collect()
            }
            _ => format!(" {}{}", self.flow(value, column), self.comment()),
        }
    }
}

/// By another reader than the one under test.
fn data(text: &str) -> Vec<Value> {
    serde_saphyr::from_multiple(text.trim_start_matches('\u{feff}')).unwrap_or_else(|error| panic!("{error}\n{text}"))
}

#[test]
fn in_generated_files_only_the_intended_value_differs() {
    for seed in 0..1500 {
        let mut random = StdRng::seed_from_u64(seed);
        let blocks = [
            json!(null),
            json!({}),
            json!({"requests": null}),
            json!({"requests": {"cpu": "777m"}}),
            json!({"requests": {"cpu": "777m", "memory": "1Gi"}, "limits": {"cpu": "900m"}}),
            json!({"requests": {"memory": "1Gi"}}),
            json!({"limits": {"cpu": "900m"}}),
        ];
        let mut container = |name: &str| {
            let mut container =
                json!({"name": name, "script": "echo é # cpu: 1\n", "resources": blocks.choose(&mut random)});
            if random.random_bool(0.2) {
                container.as_object_mut().unwrap().remove("resources");
            }
            container
        };
        let documents =
            [0, 1].map(|_| json!({"kind": "Pod", "spec": {"containers": [container("a"), container("b")]}}));
        let (document, position) = (random.random_range(0..2), random.random_range(0..2));
        let mut typist = Typist { indent: random.random_range(1..=5), random };
        let texts = documents
            .each_ref()
            .map(|value| if typist.random.random_bool(0.1) { format!("{value:#}") } else { typist.mapping(value, 0) });
        let mut before = texts.join("\n---\n") + "\n";
        if typist.random.random() {
            before = format!("\u{feff}{}", before.replace('\n', "\r\n"));
        }

        let container = [Step::Index(document), "spec".into(), "containers".into(), Step::Index(position)];
        let path = joined(&container, &["resources", "requests", "cpu"]);
        let after =
            set(&before, &path, Some(&json!("250m"))).unwrap_or_else(|cause| panic!("seed {seed}: {cause}\n{before}"));
        let mut expected = data(&before);
        assert_eq!(expected, documents, "seed {seed}");
        let cpu = &mut expected[document]["spec"]["containers"][position]["resources"]["requests"]["cpu"];
        let was_set = !std::mem::replace(cpu, json!("250m")).is_null();
        assert_eq!(data(&after), expected, "seed {seed}\n{after}");

        if was_set {
            assert_eq!(after.replace("250m", "777m"), before, "seed {seed}");
        } else {
            // One run of bytes has been added, and at most a word for "nothing" has gone.
            let is_insertion = |before: &str| {
                let start = before.bytes().zip(after.bytes()).take_while(|(old, new)| old == new).count();
                after.as_bytes().ends_with(&before.as_bytes()[start..])
            };
            let empties = [" {}", " null", "{}", "null"].into_iter().flat_map(|word| before.match_indices(word));
            let mut without_one =
                empties.map(|(start, word)| [&before[..start], &before[start + word.len()..]].concat());
            assert!(
                is_insertion(&before) || without_one.any(|before| is_insertion(&before)),
                "seed {seed}\n{before}\n{after}"
            );
        }
        assert!(!before.contains('\r') || after.matches('\n').count() == after.matches("\r\n").count(), "seed {seed}");
    }
}
