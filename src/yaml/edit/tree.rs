//! The nodes of a YAML document, with their byte ranges.

use std::ops::Range;

use saphyr_parser::{Event, Parser, ScalarStyle};

pub struct Node {
    /// Excludes an anchor or a tag. A block collection ends with its last value.
    pub span: Range<usize>,
    pub kind: NodeKind,
}

pub enum NodeKind {
    Scalar(String, ScalarStyle),
    Alias,
    List(Vec<Node>),
    /// Keys and values alternate.
    Map(Vec<Node>),
}

impl Node {
    /// Parses the first document of `text`.
    pub fn parse(text: &str) -> Option<Self> {
        // The parser counts characters.
        let offsets: Vec<usize> = text.char_indices().map(|(offset, _)| offset).collect();
        let to_offset = |index: usize| offsets.get(index).copied().unwrap_or(text.len());
        let mut open_nodes: Vec<Self> = Vec::new();
        for result in Parser::new_from_str(text) {
            let (event, span) = result.ok()?;
            let end = to_offset(span.end.index());
            let span = skip_properties(text, to_offset(span.start.index())).min(end)..end;
            let node = match event {
                Event::Scalar(value, style, ..) => Self {
                    span: find_scalar_span(text, span, style),
                    kind: NodeKind::Scalar(value.into(), style),
                },
                Event::Alias(_) => Self {
                    span,
                    kind: NodeKind::Alias,
                },
                Event::SequenceStart(..) | Event::MappingStart(..) => {
                    let kind = match event {
                        Event::SequenceStart(..) => NodeKind::List(Vec::new()),
                        _ => NodeKind::Map(Vec::new()),
                    };
                    open_nodes.push(Self { span, kind });
                    continue;
                }
                Event::SequenceEnd | Event::MappingEnd => {
                    let mut node = open_nodes.pop()?;
                    node.span.end = if node.is_flow_style(text) {
                        text.ceil_char_boundary(span.start + 1)
                    } else {
                        node.children().last()?.span.end
                    };
                    node
                }
                _ => continue,
            };
            match open_nodes.last_mut().map(|parent| &mut parent.kind) {
                Some(NodeKind::List(children) | NodeKind::Map(children)) => children.push(node),
                _ => return Some(node),
            }
        }
        None
    }

    pub fn children(&self) -> &[Self] {
        match &self.kind {
            NodeKind::List(children) | NodeKind::Map(children) => children,
            _ => &[],
        }
    }

    /// Whether it is a collection in brackets or braces.
    pub fn is_flow_style(&self, text: &str) -> bool {
        text[self.span.start..].starts_with(['[', '{'])
    }

    pub fn scalar_value(&self) -> Option<&str> {
        match &self.kind {
            NodeKind::Scalar(value, _) => Some(value),
            _ => None,
        }
    }

    /// Returns the key and the value of a map's entry.
    pub fn find_entry(&self, key: &str) -> Option<&[Self; 2]> {
        let NodeKind::Map(children) = &self.kind else {
            return None;
        };
        let mut entries = children.as_chunks().0.iter();
        entries.find(|[other, _]| other.scalar_value() == Some(key))
    }

    /// `component` is a key of a map or an index of a list.
    pub fn find_child(&self, component: &str) -> Option<&Self> {
        match &self.kind {
            NodeKind::List(items) => items.get(component.parse::<usize>().ok()?),
            _ => self.find_entry(component).map(|[_, value]| value),
        }
    }
}

/// Returns the offset after any anchor and tag at `offset`.
fn skip_properties(text: &str, offset: usize) -> usize {
    let mut remainder = &text[offset..];
    while remainder.starts_with(['&', '!']) {
        remainder = (remainder.trim_start_matches(|c: char| !c.is_whitespace())).trim_start();
    }
    text.len() - remainder.len()
}

/// The parser's span of a quoted or block scalar can include the blanks and comment that follow.
fn find_scalar_span(text: &str, span: Range<usize>, style: ScalarStyle) -> Range<usize> {
    let content = &text[span.clone()];
    let find_closing_quote = |quote: u8| {
        let bytes = content.as_bytes();
        let mut index = 1;
        while index < bytes.len() {
            match (bytes[index], bytes.get(index + 1)) {
                (b'\\', _) if quote == b'"' => index += 2,
                (b'\'', Some(b'\'')) if quote == b'\'' => index += 2,
                (byte, _) if byte == quote => return index + 1,
                _ => index += 1,
            }
        }
        bytes.len()
    };
    let length = match style {
        ScalarStyle::SingleQuoted => find_closing_quote(b'\''),
        ScalarStyle::DoubleQuoted => find_closing_quote(b'"'),
        _ => content.trim_end().len(),
    };
    span.start..span.start + length
}
