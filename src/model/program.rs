//! What a container's spec tells of how its program takes its size.
//!
//! A runtime sizes its heap when it starts, by a flag or by the memory limit, and grows to that size whatever it has
//! used so far. A program can also read its own requests and limits through the downward API. A resize in place tells
//! neither of them.

use std::fmt;

use crate::api::policy::Runtime;
use crate::base::quantity::Quantity;
use crate::base::resources::{Key, PerResource, Resource, Side};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Program {
    /// The largest heap that a flag or a variable fixes.
    fixed_heap: Option<Quantity>,
    clue: Option<Clue>,
    reads_request: PerResource<bool>,
    reads_limit: PerResource<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Heap {
    Unknown,
    Fixed(Quantity),
    FollowsLimit,
}

/// What gave a runtime away, as a position in [`CLUES`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Clue(u8);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    /// The last part of a path in the command or its arguments.
    Command,
    /// The start of a word there, or in a variable's value.
    Flag,
    /// A part of a variable's name.
    Variable,
    /// A word of the image's name or tag.
    Image,
}

/// The surest come first. A wrong guess only keeps a limit from falling.
const CLUES: &[(Place, &str, Runtime)] = {
    use Place::{Command, Flag, Image, Variable};
    use Runtime::{DotNet, Go, Jvm, Node};
    &[
        (Command, "java", Jvm),
        (Command, "dotnet", DotNet),
        (Flag, "-XX:", Jvm),
        (Flag, "-Xm", Jvm),
        (Flag, "--max-old-space-size", Node),
        (Flag, "--max_old_space_size", Node),
        (Variable, "JAVA_TOOL_OPTIONS", Jvm),
        (Variable, "JAVA_", Jvm),
        (Variable, "JVM_", Jvm),
        (Variable, "CATALINA_", Jvm),
        (Variable, "SPRING_", Jvm),
        (Variable, "NODE_OPTIONS", Node),
        (Variable, "NODE_ENV", Node),
        (Variable, "DOTNET_", DotNet),
        (Variable, "ASPNETCORE_", DotNet),
        (Variable, "COMPlus_", DotNet),
        (Command, "node", Node),
        (Command, "nodejs", Node),
        (Command, "npm", Node),
        (Command, "npx", Node),
        (Command, "pnpm", Node),
        (Command, "yarn", Node),
        (Command, "catalina.sh", Jvm),
        (Image, "dotnet", DotNet),
        (Image, "aspnet", DotNet),
        (Image, "java", Jvm),
        (Image, "jdk", Jvm),
        (Image, "jre", Jvm),
        (Image, "openjdk", Jvm),
        (Image, "temurin", Jvm),
        (Image, "amazoncorretto", Jvm),
        (Image, "tomcat", Jvm),
        (Image, "jetty", Jvm),
        (Image, "elasticsearch", Jvm),
        (Image, "opensearch", Jvm),
        (Image, "kafka", Jvm),
        (Image, "zookeeper", Jvm),
        (Image, "cassandra", Jvm),
        (Image, "keycloak", Jvm),
        (Image, "jenkins", Jvm),
        (Image, "nodejs", Node),
        (Image, "node", Node),
        (Variable, "GOMEMLIMIT", Go),
        (Variable, "GOMAXPROCS", Go),
        (Variable, "GOGC", Go),
        (Image, "golang", Go),
    ]
};

impl Clue {
    pub fn runtime(self) -> Runtime {
        CLUES[usize::from(self.0)].2
    }
}

impl fmt::Display for Clue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match CLUES[usize::from(self.0)] {
            (Place::Command, word, _) => write!(f, "the command {word}"),
            (Place::Flag, start, _) => write!(f, "a flag that begins with {start}"),
            (Place::Variable, part, _) if part.ends_with('_') => write!(f, "a variable with {part} in its name"),
            (Place::Variable, name, _) => write!(f, "the variable {name}"),
            (Place::Image, word, _) => write!(f, "{word} in the image's name"),
        }
    }
}

/// Reading a spec.
impl Program {
    /// Takes one entry of `command` or `args`, which may be a whole script.
    pub fn note_argument(&mut self, text: &str) {
        for word in words(text) {
            let file = word.rsplit('/').next().unwrap_or(word);
            self.note_clue(Place::Command, |name| name == file);
        }
        self.note_flags(text);
    }

    pub fn note_variable(&mut self, name: &str, value: &str) {
        self.note_clue(Place::Variable, |part| name.contains(part));
        self.note_flags(value);
        let heap = match name {
            "GOMEMLIMIT" => value.strip_suffix('B').unwrap_or(value).parse().ok(),
            "DOTNET_GCHeapHardLimit" | "COMPlus_GCHeapHardLimit" => hexadecimal_bytes(value),
            _ => None,
        };
        self.fixed_heap = self.fixed_heap.max(heap);
    }

    pub fn note_image(&mut self, image: &str) {
        let without_digest = image.split('@').next().unwrap_or(image);
        let name = without_digest.rsplit('/').next().unwrap_or(without_digest);
        for word in without_digest.split(|c: char| !c.is_ascii_alphabetic()).filter(|word| !word.is_empty()) {
            // Many programs that have nothing to do with Node.js are named after the nodes of a cluster.
            if word != "node" || name.split(':').next() == Some("node") {
                self.note_clue(Place::Image, |known| known == word);
            }
        }
    }

    /// Takes the `resource` of a `resourceFieldRef` that is about this container, such as `limits.memory`.
    pub fn note_field_reference(&mut self, field: &str) {
        let Some((side, resource)) = field.split_once('.') else { return };
        match (side, Resource::named(resource)) {
            ("requests", Some(resource)) => self.reads_request[resource] = true,
            ("limits", Some(resource)) => self.reads_limit[resource] = true,
            _ => {}
        }
    }

    /// The flags and clues of both.
    pub fn with(self, other: Self) -> Self {
        let clue = self.clue.into_iter().chain(other.clue).min();
        Self { fixed_heap: self.fixed_heap.max(other.fixed_heap), clue, ..self }
    }

    fn note_flags(&mut self, text: &str) {
        if !text.contains("-X") && !text.contains("--max") {
            return;
        }
        for word in words(text) {
            self.note_clue(Place::Flag, |start| word.starts_with(start));
            self.fixed_heap = self.fixed_heap.max(heap_in_flag(word));
        }
    }

    fn note_clue(&mut self, place: Place, matches: impl Fn(&str) -> bool) {
        let surer = &CLUES[..self.clue.map_or(CLUES.len(), |known| usize::from(known.0))];
        if let Some(position) = surer.iter().position(|(of, text, _)| *of == place && matches(text)) {
            self.clue = Some(Clue(position as u8));
        }
    }
}

/// Questions. `setting` is the policy's `runtime` for the container.
impl Program {
    pub fn clue(&self) -> Option<Clue> {
        self.clue
    }

    /// Never `Auto`.
    pub fn runtime(&self, setting: Runtime) -> Runtime {
        if setting == Runtime::Auto { self.clue.map_or(Runtime::None, Clue::runtime) } else { setting }
    }

    /// Whether a variable or a file gives the program this value.
    pub fn reads(&self, (resource, side): Key) -> bool {
        if side == Side::Request { self.reads_request[resource] } else { self.reads_limit[resource] }
    }

    pub fn heap(&self, setting: Runtime) -> Heap {
        if self.reads_limit.memory {
            return Heap::FollowsLimit;
        }
        match (self.runtime(setting), self.fixed_heap) {
            (Runtime::None, _) => Heap::Unknown,
            (_, Some(size)) => Heap::Fixed(size),
            (Runtime::Jvm | Runtime::Node | Runtime::DotNet, None) => Heap::FollowsLimit,
            (Runtime::Go | Runtime::Auto, None) => Heap::Unknown,
        }
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c.is_whitespace() || "\"';&(".contains(c)).filter(|word| !word.is_empty())
}

fn heap_in_flag(word: &str) -> Option<Quantity> {
    if let Some(mebibytes) =
        word.strip_prefix("--max-old-space-size=").or_else(|| word.strip_prefix("--max_old_space_size="))
    {
        return format!("{mebibytes}Mi").parse().ok();
    }
    // The JVM's k, m, g and t are powers of two, in either case.
    let size = word.strip_prefix("-Xmx").or_else(|| word.strip_prefix("-XX:MaxHeapSize="))?.to_ascii_uppercase();
    if size.ends_with(['K', 'M', 'G', 'T']) { format!("{size}i") } else { size }.parse().ok()
}

fn hexadecimal_bytes(text: &str) -> Option<Quantity> {
    u64::from_str_radix(text.trim_start_matches("0x"), 16).ok()?.to_string().parse().ok()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::fixtures::{quantity, resources_of};

    fn program(mut container: Value) -> Program {
        container["name"] = "app".into();
        resources_of(&json!({"containers": [container]})).containers[0].program
    }

    fn variable(name: &str, value: &str) -> Value {
        json!({"env": [{"name": name, "value": value}]})
    }

    #[test]
    fn each_runtime_has_its_own_way_to_fix_a_heap() {
        for (container, size) in [
            (json!({"command": ["java", "-Xms1g"], "args": ["-Xmx2g", "-XX:MaxRAMPercentage=75"]}), "2Gi"),
            (json!({"args": ["exec java '-Xmx512M' -jar app.jar"]}), "512Mi"),
            (variable("JAVA_OPTS", "-XX:MaxHeapSize=1073741824"), "1Gi"),
            (variable("NODE_OPTIONS", "--max-old-space-size=300"), "300Mi"),
            (variable("GOMEMLIMIT", "750MiB"), "750Mi"),
            (variable("DOTNET_GCHeapHardLimit", "0xC800000"), "200Mi"),
        ] {
            assert_eq!(program(container.clone()).heap(Runtime::Auto), Heap::Fixed(quantity(size)), "{container}");
            assert_eq!(program(container).heap(Runtime::None), Heap::Unknown);
        }
    }

    #[test]
    fn a_heap_that_is_not_fixed_follows_the_limit_except_in_go() {
        use Heap::{FollowsLimit, Unknown};
        for (container, runtime, heap) in [
            (variable("JAVA_TOOL_OPTIONS", "-XX:MaxRAMPercentage=75"), Runtime::Jvm, FollowsLimit),
            (json!({"args": ["-Xmx${HEAP}", "-Xmx", "-Xmx99999999999t"]}), Runtime::Jvm, FollowsLimit),
            (json!({"command": ["sh", "-c", "cd /app&&/opt/jdk/bin/java -jar a.jar"]}), Runtime::Jvm, FollowsLimit),
            (json!({"env": [{"name": "JAVA_OPTS", "valueFrom": {"secretKeyRef": {}}}]}), Runtime::Jvm, FollowsLimit),
            (json!({"image": "example.com:5000/eclipse-temurin:21-jre"}), Runtime::Jvm, FollowsLimit),
            (json!({"image": "example.com/distroless/java17@sha256:0a"}), Runtime::Jvm, FollowsLimit),
            (json!({"image": "node:20-alpine"}), Runtime::Node, FollowsLimit),
            (json!({"command": ["npm", "start"]}), Runtime::Node, FollowsLimit),
            (variable("ASPNETCORE_URLS", "http://+:80"), Runtime::DotNet, FollowsLimit),
            (variable("GOMEMLIMIT", "off"), Runtime::Go, Unknown),
            (json!({"image": "example.com/node-exporter:1"}), Runtime::None, Unknown),
            (variable("NODE_NAME", "java"), Runtime::None, Unknown),
        ] {
            let found = program(container.clone());
            assert_eq!((found.runtime(Runtime::Auto), found.heap(Runtime::Auto)), (runtime, heap), "{container}");
        }
        assert_eq!(program(json!({})).heap(Runtime::Jvm), FollowsLimit);
    }

    #[test]
    fn a_value_counts_as_read_whichever_variable_or_file_has_it() {
        let field = |resource: &str| json!({"resourceFieldRef": {"containerName": "app", "resource": resource}});
        let own = json!({"name": "GOMEMLIMIT", "valueFrom": {"resourceFieldRef": {"resource": "limits.memory"}}});
        let pod = resources_of(&json!({
            "initContainers": [{"name": "configure", "env": [{"name": "A", "valueFrom": field("requests.memory")}]}],
            "containers": [{"name": "app"}, {"name": "proxy", "env": [own]}],
            "volumes": [
                {"downwardAPI": {"items": [field("requests.cpu")]}},
                {"projected": {"sources": [{"downwardAPI": {"items": [field("limits.cpu")]}}]}},
            ],
        }));
        let read = |name| crate::base::resources::KEYS.map(|key| pod.container(name).unwrap().program.reads(key));
        assert_eq!(
            [read("configure"), read("app"), read("proxy")],
            [[false; 4], [true, true, true, false], [false, false, false, true]]
        );
    }
}
