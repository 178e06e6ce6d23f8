//! Holds the source to the layers in docs/architecture.md: imports point downwards, the pure layers do no I/O, and no
//! files of the planner import each other in a circle.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// A module may import those of earlier layers, and no other of its own layer.
const PURE_LAYERS: [&[&str]; 7] =
    [&["base"], &["api"], &["model"], &["recommend", "sizing", "patch"], &["plan"], &["report"], &["gitops"]];
const OTHER_LAYERS: [&[&str]; 8] = [
    &["clock", "http_server"],
    &["index"],
    &["k8s", "telemetry"],
    &["tls"],
    &["usage"],
    &["agent", "agent_api", "chargeback", "controller", "webhook"],
    &["serve"],
    &["cli"],
];
/// Only tests and fuzz targets are built from these.
const NOT_IN_THE_PROGRAM: [&str; 3] = ["fixtures", "fuzz", "simulation"];
const SIGNS_OF_IO: [&str; 16] = [
    "async ",
    ".await",
    "tokio::",
    "tracing::",
    "reqwest::",
    "kube::Client",
    "std::fs",
    "std::io",
    "std::net",
    "std::env",
    "std::process",
    "std::thread",
    "println!",
    "::now()",
    ".elapsed()",
    "SystemTime",
];

/// Each module's code without comments and tests, by its path, such as `plan::rollout::canary`.
fn modules() -> BTreeMap<String, String> {
    fn read(folder: &Path, prefix: &str, all: &mut BTreeMap<String, String>) {
        for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            let name = path.file_stem().unwrap().to_str().unwrap();
            let is_entry_point = prefix.is_empty() && ["bin", "lib", "main"].contains(&name);
            if name.ends_with("tests") || NOT_IN_THE_PROGRAM.contains(&name) || is_entry_point {
                continue;
            }
            if path.is_dir() {
                read(&path, &format!("{prefix}{name}::"), all);
            } else if path.extension().is_some_and(|extension| extension == "rs") {
                let source = fs::read_to_string(&path).unwrap();
                let source = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
                let code: Vec<&str> = source.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
                let module =
                    if name == "mod" { prefix.trim_end_matches(':').into() } else { format!("{prefix}{name}") };
                all.insert(module, code.join("\n"));
            }
        }
    }
    let mut all = BTreeMap::new();
    read(Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/src")), "", &mut all);
    all
}

/// The paths that `text` begins with: one for `a::b`, and two for `a::{b, c}`.
fn paths_at(text: &str) -> Vec<String> {
    let end =
        text.find(|character: char| !character.is_alphanumeric() && !"_:".contains(character)).unwrap_or(text.len());
    let (path, rest) = text.split_at(end);
    match rest.strip_prefix('{').and_then(|rest| rest.split_once('}')) {
        Some((names, _)) if path.ends_with("::") => {
            names.split(',').map(|name| format!("{path}{}", name.trim())).collect()
        }
        _ => vec![path.into()],
    }
}

/// The modules that `module` names, through `crate::`, `super::` or a module of its own.
fn imports(module: &str, all: &BTreeMap<String, String>) -> BTreeSet<String> {
    let code = &all[module];
    let mut paths: Vec<String> = all.keys().filter(|child| parent(child) == module).cloned().collect();
    for (at, _) in code.match_indices("crate::").chain(code.match_indices("super::")) {
        if code[..at].ends_with("::") {
            continue;
        }
        for path in paths_at(&code[at..]) {
            let (mut base, mut rest) = path.strip_prefix("crate::").map_or((module, &*path), |rest| ("", rest));
            while let Some(after) = rest.strip_prefix("super::") {
                (base, rest) = (parent(base), after);
            }
            paths.push(format!("{base}::{rest}").trim_start_matches(':').into());
        }
    }
    let containing_module = |mut path: &str| {
        while !path.is_empty() && !all.contains_key(path) {
            path = parent(path);
        }
        path.to_owned()
    };
    paths.iter().map(|path| containing_module(path)).filter(|found| !found.is_empty() && found != module).collect()
}

fn parent(path: &str) -> &str {
    path.rsplit_once("::").map_or("", |(parent, _)| parent)
}

fn top(path: &str) -> &str {
    path.split("::").next().unwrap()
}

fn layer(path: &str) -> usize {
    let position = PURE_LAYERS.iter().chain(&OTHER_LAYERS).position(|layer| layer.contains(&top(path)));
    position.unwrap_or_else(|| panic!("give `{}` a layer, here and in docs/architecture.md", top(path)))
}

fn upward_imports(all: &BTreeMap<String, String>) -> Vec<String> {
    let mut faults = Vec::new();
    for module in all.keys() {
        for import in imports(module, all) {
            if top(&import) != top(module) && layer(&import) >= layer(module) {
                faults.push(format!("{module} imports {import}"));
            }
        }
    }
    faults
}

fn io_in_pure_layers(all: &BTreeMap<String, String>) -> Vec<String> {
    let mut faults = Vec::new();
    for (module, code) in all.iter().filter(|(module, _)| layer(module) < PURE_LAYERS.len()) {
        faults
            .extend(SIGNS_OF_IO.iter().filter(|sign| code.contains(*sign)).map(|sign| format!("{module} has {sign}")));
    }
    faults
}

/// The modules under `root` that are in a cycle, or import one that is.
fn in_cycles(root: &str, all: &BTreeMap<String, String>) -> Vec<String> {
    let under_root = all.keys().filter(|module| top(module) == root);
    let mut left: BTreeMap<&String, _> = under_root.map(|module| (module, imports(module, all))).collect();
    while let Some(leaf) = left.iter().find(|(_, imports)| imports.iter().all(|import| !left.contains_key(import))) {
        let leaf = *leaf.0;
        left.remove(leaf);
    }
    left.into_keys().cloned().collect()
}

#[test]
fn imports_point_downwards() {
    assert_eq!(upward_imports(&modules()), [""; 0]);
}

#[test]
fn the_pure_layers_do_no_io() {
    assert_eq!(io_in_pure_layers(&modules()), [""; 0]);
}

#[test]
fn the_planner_has_no_import_cycle() {
    assert_eq!(in_cycles("plan", &modules()), [""; 0]);
}

#[test]
fn each_of_those_checks_sees_a_fault() {
    let with = |module: &str, line: &str| {
        let mut all = modules();
        all.get_mut(module).unwrap().push_str(line);
        all
    };
    assert_eq!(upward_imports(&with("model::pod", "use crate::{base, plan};")), ["model::pod imports plan"]);
    assert_eq!(upward_imports(&with("webhook", "crate::agent::run()")), ["webhook imports agent"]);
    assert_eq!(io_in_pure_layers(&with("plan::gates", "Instant::now()")), ["plan::gates has ::now()"]);
    assert!(
        in_cycles("plan", &with("plan::effects", "use super::context::Context;")).contains(&"plan::effects".into())
    );
}
