//! Changes one value in the text of a YAML file, and no byte more than it must. What it adds is in the style of what is around it.
//! A result counts only once it has been parsed again, and nothing else has changed.

use std::ops::Range;

use serde_json::{Value, json};
use serde_saphyr::granit_parser::ScalarStyle;

use super::yaml::{Kind, Node, Step, Yaml, leaves};

const IS_SHARED: &str = "it is shared through a YAML anchor or alias; write the values out for this container";
const IS_UNUSUAL: &str = "it is written in a form that podfit cannot change safely; change it by hand";

/// Some bytes, and what takes their place.
type Splice = (Range<usize>, String);

/// `text` with `new` at `path`, or without that entry. Mappings on the way are made, and an index past the end appends.
pub fn set(text: &str, path: &[Step], new: Option<&Value>) -> Result<String, String> {
    let yaml = Yaml::parse(text)?;
    let mut expected = yaml.leaves();
    expected.retain(|leaf, _| !leaf.starts_with(path));
    new.into_iter().for_each(|new| leaves(new, &mut path.to_vec(), &mut expected));

    let editor =
        Editor { text, newline: if text.contains("\r\n") { "\r\n" } else { "\n" }, indent: indent_of(&yaml, text) };
    for splices in editor.ways(&yaml, path, new)? {
        let mut edited = text.to_owned();
        // From the back, so that the earlier positions hold.
        splices.into_iter().rev().for_each(|(range, with)| edited.replace_range(range, &with));
        if Yaml::parse(&edited).is_ok_and(|after| after.leaves() == expected) {
            return Ok(edited);
        }
    }
    Err(if yaml.has_aliases { IS_SHARED } else { IS_UNUSUAL }.into())
}

/// A whole file with this content.
pub fn document(value: &Value) -> String {
    let editor = Editor { text: "", newline: "\n", indent: 2 };
    editor.block(value, 0).trim_start().to_owned() + "\n"
}

struct Editor<'a> {
    text: &'a str,
    newline: &'a str,
    indent: usize,
}

/// The deepest node on a path that exists.
struct Found<'a> {
    node: &'a Node,
    key: Option<&'a Node>,
    parent: Option<&'a Node>,
    rest: &'a [Step],
}

impl Editor<'_> {
    /// Each is a list of splices, in the order of the text. The best comes first.
    fn ways(&self, yaml: &Yaml, path: &[Step], new: Option<&Value>) -> Result<Vec<Vec<Splice>>, String> {
        let [Step::Index(document), rest @ ..] = path else { return Ok(Vec::new()) };
        let Some(root) = yaml.nodes.get(*document).filter(|root| !matches!(root.kind, Kind::Null)) else {
            return Ok(new.map(|new| vec![self.at_end_of_file(&nested(rest, new))]).into_iter().collect());
        };
        let found = find(root, rest)?;
        let Some(new) = new else {
            return Ok(if found.rest.is_empty() { Vec::from_iter(self.removal(root, rest)) } else { vec![Vec::new()] });
        };
        let (node, value) = (found.node, nested(found.rest, new));
        let is_json = self.text[root.span.clone()].trim_start_matches(['{', ' ', '\t', '\r', '\n']).starts_with('"');
        Ok(match &node.kind {
            Kind::Scalar(_, style) if found.rest.is_empty() => {
                vec![vec![(node.span.clone(), restyled(new, *style, is_json))]]
            }
            Kind::Mapping { entries, is_flow } if !entries.is_empty() && !found.rest.is_empty() => {
                let (first, last) = (&entries[0].0, &entries[entries.len() - 1]);
                if *is_flow {
                    vec![vec![self.after_in_flow(last.0.span.start, last.1.span.end, &value, is_json)]]
                } else {
                    let lines = self.block(&value, self.column(first.span.start));
                    // After a block of text, a new line could change how that ends.
                    let before_keys = entries.iter().filter_map(|(key, _)| self.end_of_line_before(key.span.start));
                    let places = [self.end_of_line(node.span.end)].into_iter().chain(before_keys.take(2));
                    places.map(|place| vec![(place..place, lines.clone())]).collect()
                }
            }
            Kind::Sequence { items, is_flow } if !items.is_empty() && !found.rest.is_empty() => {
                let last = &items[items.len() - 1].span;
                if *is_flow {
                    vec![vec![self.after_in_flow(last.start, last.end, &value, is_json)]]
                } else {
                    let dash = self.text[..items[0].span.start].rfind('-').unwrap_or(0);
                    let place = self.end_of_line(node.span.end);
                    vec![vec![(place..place, self.block(&value, self.column(dash)))]]
                }
            }
            Kind::Scalar(..) => Vec::new(),
            _ => Vec::from_iter(self.filling(&found, &value, is_json)),
        })
    }

    /// For a value that is null or empty.
    fn filling(&self, found: &Found<'_>, value: &Value, is_json: bool) -> Option<Vec<Splice>> {
        let span = found.node.span.clone();
        let Some(key) = found.key else { return Some(vec![(span, flow(value, is_json))]) };
        let after_colon = key.span.end + self.text[key.span.end..].find(':')? + 1;
        let old = after_colon..span.end.max(after_colon);
        let is_in_flow = matches!(found.parent?.kind, Kind::Mapping { is_flow: true, .. });
        if is_in_flow || !(value.is_object() || value.is_array()) {
            let text = flow(value, is_json);
            return Some(vec![if span.is_empty() { (old, format!(" {text}")) } else { (span, text) }]);
        }
        // A comment stays on the key's line.
        let place = self.end_of_line(old.end);
        Some(vec![(old, String::new()), (place..place, self.block(value, self.column(key.span.start) + self.indent))])
    }

    fn removal(&self, root: &Node, path: &[Step]) -> Option<Vec<Splice>> {
        let Found { node, key, parent, .. } = find(root, path).ok()?;
        let (key, Kind::Mapping { entries, is_flow }) = (key?, &parent?.kind) else { return None };
        let position = entries.iter().position(|(other, _)| other.span == key.span)?;
        let range = match (entries.get(position + 1), position.checked_sub(1)) {
            (Some((next, _)), _) if *is_flow => key.span.start..next.span.start,
            (None, Some(before)) if *is_flow => entries[before].1.span.end..node.span.end,
            _ if *is_flow => key.span.start..node.span.end,
            // `limits:` with nothing under it would be valid, but untidy.
            (None, None) if path.last() != Some(&"limits".into()) => {
                return self.removal(root, &path[..path.len() - 1]);
            }
            _ => self.end_of_line_before(key.span.start)?..self.end_of_line(node.span.end),
        };
        Some(vec![(range, String::new())])
    }

    /// `value` holds the one entry or item to add after the last, which is from `start` to `end`.
    fn after_in_flow(&self, start: usize, end: usize, value: &Value, is_json: bool) -> Splice {
        let whole = flow(value, is_json);
        let gap = self.end_of_line_before(start).map_or(" ", |line_end| &self.text[line_end..start]);
        (end..end, format!(",{gap}{}", &whole[1..whole.len() - 1]))
    }

    fn at_end_of_file(&self, value: &Value) -> Splice {
        let (end, lines) = (self.text.len(), self.block(value, 0));
        let is_at_start_of_line = self.text.trim_start_matches('\u{feff}').is_empty() || self.text.ends_with('\n');
        let lines = if is_at_start_of_line { &lines[self.newline.len()..] } else { &lines };
        (end..end, format!("{lines}{}", self.newline))
    }

    /// Each line begins with its line break.
    fn block(&self, value: &Value, column: usize) -> String {
        let start = format!("{}{:column$}", self.newline, "");
        match value {
            Value::Object(entries) => {
                let line = |(key, child)| format!("{start}{}:{}", word(key), self.block(child, column + self.indent));
                entries.iter().map(|(key, child)| line((key.as_str(), child))).collect()
            }
            Value::Array(items) => {
                items.iter().map(|item| format!("{start}- {}", self.block(item, column + 2).trim_start())).collect()
            }
            scalar => format!(" {}", flow(scalar, false)),
        }
    }

    fn column(&self, position: usize) -> usize {
        column_of(self.text, position)
    }

    /// Where the line break is, on the line of the last thing before `position`.
    fn end_of_line(&self, position: usize) -> usize {
        let last = self.text[..position].trim_end().len();
        self.text[last..].find(['\r', '\n']).map_or(self.text.len(), |length| last + length)
    }

    /// `None` unless `position` is the first thing on its line, and that is not the first line.
    fn end_of_line_before(&self, position: usize) -> Option<usize> {
        let before = self.text[..position].trim_end_matches([' ', '\t']).strip_suffix('\n')?;
        Some(before.strip_suffix('\r').unwrap_or(before).len())
    }
}

fn find<'a>(root: &'a Node, path: &'a [Step]) -> Result<Found<'a>, String> {
    let mut found = Found { node: root, key: None, parent: None, rest: path };
    loop {
        let next = match (&found.node.kind, found.rest.first()) {
            (Kind::Alias, _) => return Err(IS_SHARED.into()),
            (Kind::Mapping { entries, .. }, Some(Step::Key(name))) => {
                entries.iter().rfind(|(key, _)| key.text() == Some(name)).map(|(key, node)| (Some(key), node))
            }
            (Kind::Sequence { items, .. }, Some(Step::Index(index))) => items.get(*index).map(|node| (None, node)),
            _ => None,
        };
        let Some((key, node)) = next else { return Ok(found) };
        found = Found { node, key, parent: Some(found.node), rest: &found.rest[1..] };
    }
}

fn nested(path: &[Step], value: &Value) -> Value {
    path.iter().rev().fold(value.clone(), |inner, step| match step {
        Step::Key(key) => json!({ key: inner }),
        Step::Index(_) => json!([inner]),
    })
}

fn column_of(text: &str, position: usize) -> usize {
    text[..position].rsplit(['\n', '\u{feff}']).next().map_or(0, |start| start.chars().count())
}

/// That of the file's first mapping within a mapping.
fn indent_of(yaml: &Yaml, text: &str) -> usize {
    fn entries(node: &Node) -> &[(Node, Node)] {
        if let Kind::Mapping { entries, is_flow: false } = &node.kind { entries } else { &[] }
    }
    let mut steps = yaml.nodes.iter().flat_map(entries).filter_map(|(key, value)| {
        column_of(text, entries(value).first()?.0.span.start).checked_sub(column_of(text, key.span.start))
    });
    steps.find(|step| *step > 0).unwrap_or(2)
}

fn restyled(value: &Value, style: ScalarStyle, is_json: bool) -> String {
    match (value, style) {
        (Value::String(text), ScalarStyle::SingleQuoted) => format!("'{}'", text.replace('\'', "''")),
        (Value::String(text), ScalarStyle::Plain) if !is_json => text.clone(),
        _ => value.to_string(),
    }
}

fn flow(value: &Value, is_json: bool) -> String {
    let quoted = |text: &str| if is_json { json!(text).to_string() } else { word(text) };
    match value {
        Value::Object(entries) => {
            let entries: Vec<_> =
                entries.iter().map(|(key, child)| format!("{}: {}", quoted(key), flow(child, is_json))).collect();
            format!("{{{}}}", entries.join(", "))
        }
        Value::Array(items) => {
            format!("[{}]", items.iter().map(|item| flow(item, is_json)).collect::<Vec<_>>().join(", "))
        }
        Value::String(text) => quoted(text),
        other => other.to_string(),
    }
}

/// In quotes, unless every version of YAML takes it for a string without them.
fn word(text: &str) -> String {
    const KEYWORDS: [&str; 9] = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"];
    let is_name = text.starts_with(|first: char| first.is_ascii_alphabetic())
        && text.chars().all(|character| character.is_ascii_alphanumeric() || "-./_".contains(character))
        && !KEYWORDS.contains(&text.to_ascii_lowercase().as_str());
    let is_quantity = ["m", "Ki", "Mi", "Gi", "Ti"]
        .iter()
        .any(|unit| text.strip_suffix(unit).is_some_and(|number| number.parse::<u64>().is_ok()));
    if is_name || is_quantity { text.into() } else { json!(text).to_string() }
}
