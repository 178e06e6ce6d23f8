//! A YAML file as data, and as a tree that says where each node is in the text. JSON is YAML too.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use serde_json::{Map, Value};
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, Span, StructureStyle};

const DEEPEST: usize = 128;
/// A few aliases of aliases could otherwise fill the memory.
const MOST_ALIASED_BYTES: usize = 16 << 20;
const NULLS: [&str; 4] = ["~", "null", "Null", "NULL"];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    Key(String),
    Index(usize),
}

/// The first step is the position of the document.
pub type Path = Vec<Step>;

pub struct Yaml {
    pub nodes: Vec<Node>,
    /// A list of the documents. Scalars are strings or null, and aliases and merge keys are resolved.
    pub data: Value,
    /// Each without its `#`, after the position of that.
    pub comments: Vec<(usize, String)>,
    pub has_aliases: bool,
}

#[derive(Debug)]
pub struct Node {
    /// In bytes. For a value that is left out, as in `key:`, it is empty and at the end of what comes before.
    pub span: Range<usize>,
    pub kind: Kind,
}

#[derive(Debug)]
pub enum Kind {
    Null,
    Scalar(String, ScalarStyle),
    Mapping { entries: Vec<(Node, Node)>, is_flow: bool },
    Sequence { items: Vec<Node>, is_flow: bool },
    Alias,
}

impl From<&str> for Step {
    fn from(key: &str) -> Self {
        Self::Key(key.into())
    }
}

pub fn joined(path: &[Step], keys: &[&str]) -> Path {
    path.iter().cloned().chain(keys.iter().copied().map(Step::from)).collect()
}

/// Null if there is nothing there.
pub fn at<'a>(value: &'a Value, path: &[Step]) -> &'a Value {
    path.iter().fold(value, |value, step| match step {
        Step::Key(key) => &value[key],
        Step::Index(index) => &value[index],
    })
}

/// Every scalar in `value`, which is at `path`. So null, an empty mapping and a missing key are all the same.
pub fn leaves(value: &Value, path: &mut Path, all: &mut BTreeMap<Path, String>) {
    let mut descend = |step, child| {
        path.push(step);
        leaves(child, path, all);
        path.pop();
    };
    match value {
        Value::Object(entries) => entries.iter().for_each(|(key, child)| descend(key.as_str().into(), child)),
        Value::Array(items) => items.iter().enumerate().for_each(|(index, child)| descend(Step::Index(index), child)),
        Value::String(text) => drop(all.insert(path.clone(), text.clone())),
        _ => {}
    }
}

impl Node {
    pub fn text(&self) -> Option<&str> {
        if let Kind::Scalar(text, _) = &self.kind { Some(text) } else { None }
    }
}

impl Yaml {
    pub fn parse(text: &str) -> Result<Self, String> {
        let body = text.strip_prefix('\u{feff}').unwrap_or(text);
        let (mut events, mut comments) = (Vec::new(), Vec::new());
        let range = |span: Span| {
            let range = span.byte_range().unwrap_or_default();
            range.start + text.len() - body.len()..range.end + text.len() - body.len()
        };
        for event in Parser::new_from_str(body) {
            match event.map_err(|error| error.to_string())? {
                (Event::Comment(comment, _), span) => comments.push((range(span).start, comment.into_owned())),
                (Event::StreamStart | Event::StreamEnd | Event::DocumentStart(..) | Event::DocumentEnd, _) => {}
                (event, span) => events.push((event, range(span))),
            }
        }
        let mut builder = Builder { text, events: events.into_iter(), end: 0, anchors: HashMap::new(), aliased: 0 };
        let (mut nodes, mut documents) = (Vec::new(), Vec::new());
        while let Some((node, value)) = builder.next(0)? {
            nodes.push(node);
            documents.push(value);
        }
        Ok(Self { nodes, data: documents.into(), comments, has_aliases: builder.aliased > 0 })
    }

    pub fn leaves(&self) -> BTreeMap<Path, String> {
        let mut all = BTreeMap::new();
        leaves(&self.data, &mut Path::new(), &mut all);
        all
    }
}

struct Builder<'a> {
    text: &'a str,
    events: std::vec::IntoIter<(Event<'a>, Range<usize>)>,
    /// Of the latest node.
    end: usize,
    anchors: HashMap<usize, Value>,
    aliased: usize,
}

impl Builder<'_> {
    /// `None` at the end of a collection, or of the file.
    fn next(&mut self, depth: usize) -> Result<Option<(Node, Value)>, String> {
        if depth > DEEPEST {
            return Err(format!("it is nested more than {DEEPEST} levels deep"));
        }
        let Some((event, mut span)) = self.events.next() else { return Ok(None) };
        let (kind, value, anchor) = match event {
            Event::Scalar(text, ScalarStyle::Plain, anchor, _) if text.is_empty() || NULLS.contains(&&*text) => {
                if !NULLS.contains(&&self.text[span.clone()]) {
                    span = self.end..self.end;
                }
                (Kind::Null, Value::Null, anchor)
            }
            Event::Scalar(text, style, anchor, _) => (Kind::Scalar(text.to_string(), style), text.into(), anchor),
            Event::Alias(anchor) => {
                let value = self.anchors.get(&anchor).cloned().unwrap_or_default();
                self.aliased += value.to_string().len();
                if self.aliased > MOST_ALIASED_BYTES {
                    return Err("its aliases stand for too much".into());
                }
                (Kind::Alias, value, 0)
            }
            Event::SequenceStart(style, anchor, _) => {
                let is_flow = style == StructureStyle::Flow;
                let (items, values): (_, Vec<Value>) = self.children(is_flow, &mut span, depth)?.into_iter().unzip();
                (Kind::Sequence { items, is_flow }, values.into(), anchor)
            }
            Event::MappingStart(style, anchor, _) => {
                let is_flow = style == StructureStyle::Flow;
                let (entries, value) = pair_up(self.children(is_flow, &mut span, depth)?);
                (Kind::Mapping { entries, is_flow }, value, anchor)
            }
            _ => {
                self.end = span.end;
                return Ok(None);
            }
        };
        if anchor != 0 {
            self.anchors.insert(anchor, value.clone());
        }
        self.end = span.end;
        Ok(Some((Node { span, kind }, value)))
    }

    /// Also stretches `span` over them.
    fn children(&mut self, is_flow: bool, span: &mut Range<usize>, depth: usize) -> Result<Vec<(Node, Value)>, String> {
        let mut children = Vec::new();
        self.end = span.end;
        while let Some(child) = self.next(depth + 1)? {
            children.push(child);
        }
        // The parser ends a block where the next thing begins, which is after any comments.
        span.end = if is_flow { self.end } else { children.last().map_or(span.end, |(last, _)| last.span.end) };
        Ok(children)
    }
}

fn pair_up(children: Vec<(Node, Value)>) -> (Vec<(Node, Node)>, Value) {
    let (mut entries, mut data, mut children) = (Vec::new(), Map::new(), children.into_iter());
    while let Some(((key, _), (node, value))) = children.next().zip(children.next()) {
        if key.text() == Some("<<") {
            let sources = value.as_array().map_or(std::slice::from_ref(&value), Vec::as_slice);
            for (name, merged) in sources.iter().filter_map(Value::as_object).flatten() {
                data.entry(name).or_insert_with(|| merged.clone());
            }
        } else {
            data.insert(key.text().unwrap_or_default().into(), value);
        }
        entries.push((key, node));
    }
    (entries, data.into())
}
