//! serde on the same YAML parser, for a policy in WebAssembly, where serde-saphyr's own layer would
//! be a third of the download. Every scalar is a text or null, and tags are refused.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use serde::de::value::{Error, MapDeserializer, SeqDeserializer};
use serde::de::{DeserializeOwned, Deserializer, IntoDeserializer, Visitor};
use serde::{Deserialize, forward_to_deserialize_any};
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, StrInput};

use super::{Problem, TOO_COMPLEX, explain_syntax};
use crate::MAX_SIZE;

const MAX_DEPTH: usize = 64;
/// For nodes and for the bytes of their texts together, with every alias written out.
const MAX_WEIGHT: usize = 2 * MAX_SIZE;

pub(super) fn parse<T: DeserializeOwned>(text: &str) -> Result<Option<T>, Problem> {
    let parser = Parser::new_from_str(text.trim_start_matches('\u{feff}'));
    let mut loader = Loader { parser, anchors: BTreeMap::new(), weight: 0, line: 1 };
    let Some(root) = loader.node(0)? else { return Ok(None) };
    if loader.node(0)?.is_some() {
        return Err(loader.problem("a second YAML document begins; remove its `---` line"));
    }
    let line = Cell::new(1);
    let parsed = Option::deserialize(Reader { node: &root, line: &line });
    parsed.map_err(|error| Problem::on_line(line.get(), "", error))
}

struct Node {
    line: u64,
    /// What an alias of it adds to the document's weight, and to its depth.
    weight: usize,
    height: usize,
    value: Value,
}

enum Value {
    Null,
    Text(String),
    List(Vec<Rc<Node>>),
    Map(Vec<Entry>),
}

type Entry = (Rc<Node>, Rc<Node>);

struct Loader<'a> {
    parser: Parser<'a, StrInput<'a>>,
    anchors: BTreeMap<usize, Rc<Node>>,
    weight: usize,
    line: u64,
}

impl Loader<'_> {
    /// The next node. There is none at the end of a list, a map or the text.
    fn node(&mut self, depth: usize) -> Result<Option<Rc<Node>>, Problem> {
        while let Some(next) = self.parser.next() {
            let (event, span) = next.map_err(|error| {
                Problem::on_line(error.marker().line() as u64, "", explain_syntax(&error))
            })?;
            self.line = span.start.line() as u64;
            let (line, before) = (self.line, self.weight);
            let (anchor, value, height) = match event {
                Event::Scalar { value, style, anchor_id, tag: None, .. } => {
                    self.add(1 + value.len(), depth)?;
                    let value = match (matches!(style, ScalarStyle::Plain { .. }), &*value) {
                        (true, "" | "~" | "null" | "Null" | "NULL") => Value::Null,
                        (false, "<<") => {
                            return Err(Problem::unsupported(
                                self.line,
                                "write `<<` without quotes",
                            ));
                        }
                        _ => Value::Text(value.into()),
                    };
                    (anchor_id, value, 0)
                }
                Event::SequenceStart { anchor_id, tag: None, .. } => {
                    let (items, height) = self.children(depth)?;
                    (anchor_id, Value::List(items), height)
                }
                Event::MappingStart { anchor_id, tag: None, .. } => {
                    let (items, height) = self.children(depth)?;
                    (anchor_id, Value::Map(entries(&items)?), height)
                }
                Event::Scalar { .. } | Event::SequenceStart { .. } | Event::MappingStart { .. } => {
                    return Err(Problem::unsupported(
                        self.line,
                        "YAML reads a leading `!` as a tag; remove it",
                    ));
                }
                Event::Alias { anchor_id, .. } => {
                    let inside = "an alias cannot be inside the value that it refers to";
                    let node = self.anchors.get(&anchor_id).cloned().ok_or(self.problem(inside))?;
                    self.add(node.weight, depth + node.height)?;
                    return Ok(Some(node));
                }
                Event::SequenceEnd { .. } | Event::MappingEnd { .. } => break,
                _ => continue,
            };
            let node = Rc::new(Node { line, weight: self.weight - before, height, value });
            self.anchors.insert(anchor, Rc::clone(&node));
            return Ok(Some(node));
        }
        Ok(None)
    }

    /// With the height of their parent.
    fn children(&mut self, depth: usize) -> Result<(Vec<Rc<Node>>, usize), Problem> {
        self.add(1, depth)?;
        let nodes = std::iter::from_fn(|| self.node(depth + 1).transpose());
        let nodes: Vec<_> = nodes.collect::<Result<_, _>>()?;
        let height = nodes.iter().map(|node| node.height + 1).max().unwrap_or(0);
        Ok((nodes, height))
    }

    fn add(&mut self, weight: usize, depth: usize) -> Result<(), Problem> {
        self.weight += weight;
        let fits = self.weight <= MAX_WEIGHT && depth <= MAX_DEPTH;
        fits.then_some(()).ok_or_else(|| Problem::unsupported(self.line, TOO_COMPLEX))
    }

    fn problem(&self, message: &str) -> Problem {
        Problem::on_line(self.line, "", message)
    }
}

/// Pairs keys with values. A map's own keys come before those that `<<` merges, and hide them.
fn entries(items: &[Rc<Node>]) -> Result<Vec<Entry>, Problem> {
    let mut keys = BTreeSet::new();
    let mut entries = Vec::new();
    let mut sources = &[][..];
    for [key, value] in items.as_chunks().0 {
        let Value::Text(name) = &key.value else {
            return Err(Problem::unsupported(key.line, "a key must be a word"));
        };
        if !keys.insert(name) {
            // The other reader tells `1` from `'1'`.
            let message = format!("duplicate key `{name}`; keep one");
            return Err(Problem::unsupported(key.line, &message));
        }
        match &value.value {
            _ if name != "<<" => entries.push((Rc::clone(key), Rc::clone(value))),
            Value::List(several) => sources = several,
            _ => sources = std::slice::from_ref(value),
        }
    }
    for source in sources {
        let Value::Map(merged) = &source.value else {
            let message = "`<<` takes a block, or a list of blocks";
            return Err(Problem::unsupported(source.line, message));
        };
        for entry in merged {
            if matches!(&entry.0.value, Value::Text(name) if keys.insert(name)) {
                entries.push(entry.clone());
            }
        }
    }
    Ok(entries)
}

#[derive(Clone, Copy)]
struct Reader<'a> {
    node: &'a Node,
    /// That of the last node that was read, which is the one at fault if reading fails.
    line: &'a Cell<u64>,
}

impl<'de> Deserializer<'de> for Reader<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.line.set(self.node.line);
        let read = |node| Self { node, ..self };
        match &self.node.value {
            Value::Null => visitor.visit_unit(),
            Value::Text(text) => visitor.visit_str(text),
            Value::List(items) => {
                SeqDeserializer::new(items.iter().map(|item| read(item))).deserialize_any(visitor)
            }
            Value::Map(entries) => {
                let entries = entries.iter().map(|(key, value)| (read(key), read(value)));
                MapDeserializer::new(entries).deserialize_any(visitor)
            }
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.node.value {
            Value::Null => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit unit_struct
        newtype_struct seq tuple tuple_struct map struct enum identifier ignored_any
    }
}

impl IntoDeserializer<'_> for Reader<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    type Sets = BTreeMap<String, Vec<BTreeMap<String, Option<String>>>>;

    #[test]
    fn aliases_and_merges_are_read_as_the_other_reader_has_them() {
        let text = "\u{feff}---\r\na: [&x {p: 1, q: 'null'}, &y {q: ~, r: b}] # c\r\n\
                    b:\r\n- *x\r\n- {<<: [*y, *x], r: own}\r\n- <<: *x\r\n  p: |\r\n    two\r\n";
        let sets = parse::<Sets>(text).unwrap().unwrap();
        assert_eq!(sets["b"][1].values().flatten().collect::<Vec<_>>(), ["1", "own"]);
        assert_eq!(Some(sets), super::super::parse(text).unwrap());
    }

    #[test]
    fn a_mistake_is_refused_with_its_line() {
        let doubling = (0..40).map(|n| format!("- &a{} [*a{n}, *a{n}]\n", n + 1));
        let deepening = (0..90).map(|n| format!("- &a{} [*a{n}]\n", n + 1));
        for (text, evidence) in [
            ("a: []\na: []".to_owned(), "line 2: duplicate key"),
            ("a: []\n---\nb: []".to_owned(), "second YAML document"),
            ("a:\n- {p: q}\n- text".to_owned(), "line 3: invalid type"),
            ("a: !set []".to_owned(), "tag"),
            ("a: &x [*x]".to_owned(), "alias"),
            ("a: [{<<: text}]".to_owned(), "`<<` takes"),
            ("- ".repeat(10_000), "over the limit"),
            (format!("- &a0 x\n{}", String::from_iter(doubling)), "over the limit"),
            (format!("- &a0 x\n{}", String::from_iter(deepening)), "over the limit"),
        ] {
            let problem = parse::<Sets>(&text).unwrap_err().to_string();
            assert!(problem.contains(evidence), "{text:.40}: {problem}");
        }
    }

    const LINES: &[&str] = &[
        "a:",
        "b: []",
        "- p: 1",
        "- &x",
        "- *x",
        "- {}",
        "  q: '2'",
        "  q:",
        "  p: 0x3",
        "  <<: *x",
        "  '<<': *x",
        "  r: >",
        "    text",
        "# note",
        "---",
        "...",
        "",
    ];

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(4000))]
        #[test]
        fn what_it_accepts_means_the_same_to_the_other_reader(lines in prop::collection::vec(prop::sample::select(LINES), 0..6)) {
            let text = format!("a:\n- &x\n  p: 0\n{}", lines.join("\n"));
            if let Ok(ours) = parse::<Sets>(&text) {
                prop_assert_eq!(Ok(ours), super::super::parse(&text).map_err(|it| it.to_string()), "{}", text);
            }
        }
    }
}
