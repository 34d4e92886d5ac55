//! Makes the smallest change of a YAML text that applies one edit.

use std::ops::Range;

use saphyr_parser::ScalarStyle;

use super::tree::{Node, NodeKind};
use super::{EditOperation, YamlEdit, is_same_item};

/// A byte range, and the text that replaces it.
type Splice = (Range<usize>, String);

/// `items` are the values after the edit.
pub fn edit_text(text: &str, edit: &YamlEdit, items: &[String]) -> Option<String> {
    let root = Node::parse(text)?;
    let editor = YamlEditor { text, edit, items };
    let mut splices = editor.edit_node(&root, None, &edit.key_path)?;
    splices.sort_by_key(|(range, _)| std::cmp::Reverse(range.start));
    let mut edited = text.to_owned();
    for (range, replacement) in splices {
        edited.get(range.clone())?;
        edited.replace_range(range, &replacement);
    }
    Some(edited)
}

/// Quotes `item` unless it is plain in any context.
fn format_item(item: &str) -> String {
    let is_plain = (item.chars()).all(|c| c.is_ascii_alphanumeric() || "_.+-".contains(c))
        && !["", "-", "null", "Null", "NULL"].contains(&item);
    if is_plain {
        item.into()
    } else {
        serde_json::Value::from(item).to_string()
    }
}

fn create_insertion(offset: usize, content: String) -> Vec<Splice> {
    vec![(offset..offset, content)]
}

struct YamlEditor<'a> {
    text: &'a str,
    edit: &'a YamlEdit,
    items: &'a [String],
}

impl YamlEditor<'_> {
    /// `key` is that of `node` in its map, and `path` leads from `node` to the edited value.
    fn edit_node(&self, node: &Node, key: Option<&Node>, path: &[String]) -> Option<Vec<Splice>> {
        let Some((component, remaining_path)) = path.split_first() else {
            return (self.edit_in_place(node)).or_else(|| self.replace_value(node, key?, &[]));
        };
        match (node.find_child(component), &node.kind) {
            (Some(child), _) => {
                let child_key = node.find_entry(component).map(|[key, _]| key);
                self.edit_node(child, child_key, remaining_path)
            }
            (None, NodeKind::Map(_)) => self.insert_entry(node, component, remaining_path),
            (None, NodeKind::Scalar(..)) => self.replace_value(node, key?, path),
            (None, _) => None,
        }
    }

    /// Formats the new value in flow style, inside one map for each key of `path`.
    fn format_value(&self, path: &[String]) -> String {
        let items: Vec<String> = self.items.iter().map(|item| format_item(item)).collect();
        let value = match (&self.edit.operation, &items[..]) {
            (EditOperation::SetScalar(_) | EditOperation::AppendToken(_), [item]) => item.clone(),
            _ => format!("[{}]", items.join(", ")),
        };
        (path.iter()).rfold(value, |value, key| format!("{{ {key}: {value} }}"))
    }

    /// Returns `None` if the whole value must be replaced.
    fn edit_in_place(&self, node: &Node) -> Option<Vec<Splice>> {
        match (&self.edit.operation, &node.kind) {
            (EditOperation::AppendToken(word), NodeKind::List(children)) => {
                let last = children.last()?;
                let separator = self.get_item_separator(node, last);
                let offset = self.find_item_span(node, last).end;
                Some(create_insertion(offset, format!("{separator}{word}")))
            }
            (EditOperation::AppendToken(word), NodeKind::Scalar(_, style))
                if self.items.len() > 1 =>
            {
                let is_quoted =
                    matches!(style, ScalarStyle::SingleQuoted | ScalarStyle::DoubleQuoted);
                let offset = node.span.end - usize::from(is_quoted);
                Some(create_insertion(offset, format!(" {word}")))
            }
            (EditOperation::SetList(_), NodeKind::List(children))
                if children.len() == self.items.len() =>
            {
                let pairs = children.iter().zip(self.items);
                let to_splice =
                    |(child, item): (&Node, &String)| (child.span.clone(), format_item(item));
                Some(pairs.map(to_splice).collect())
            }
            (EditOperation::MoveToFront(item), NodeKind::List(children)) => {
                self.move_to_front(node, children, item)
            }
            _ => None,
        }
    }

    fn move_to_front(&self, list: &Node, children: &[Node], item: &str) -> Option<Vec<Splice>> {
        let is_item =
            |child: &Node| (child.scalar_value()).is_some_and(|value| is_same_item(value, item));
        let Some(index) = children.iter().position(is_item) else {
            let first = children.first()?;
            let content = format_item(item) + &self.get_item_separator(list, first);
            return Some(create_insertion(first.span.start, content));
        };
        let spans: Vec<_> = (children[..=index].iter())
            .map(|child| self.find_item_span(list, child))
            .collect();
        let mut contents: Vec<String> = (spans.iter())
            .map(|span| self.text[span.clone()].into())
            .collect();
        contents.rotate_right(1);
        Some(spans.into_iter().zip(contents).collect())
    }

    /// In a block list, an item includes its comment.
    fn find_item_span(&self, list: &Node, item: &Node) -> Range<usize> {
        if list.is_flow_style(self.text) {
            item.span.clone()
        } else {
            item.span.start..self.find_line_end(item.span.end)
        }
    }

    /// Returns the text between two items of `list`.
    fn get_item_separator(&self, list: &Node, item: &Node) -> String {
        if list.is_flow_style(self.text) {
            ", ".into()
        } else {
            self.get_newline().to_owned() + self.get_line_prefix(item.span.start)
        }
    }

    fn replace_value(&self, node: &Node, key: &Node, path: &[String]) -> Option<Vec<Splice>> {
        let value = self.format_value(path);
        let is_inline = match &node.kind {
            NodeKind::Scalar(content, style) => {
                *style == ScalarStyle::Plain && self.text[node.span.clone()] == *content
                    || matches!(style, ScalarStyle::SingleQuoted | ScalarStyle::DoubleQuoted)
            }
            NodeKind::Alias => true,
            NodeKind::List(_) | NodeKind::Map(_) => node.is_flow_style(self.text),
        };
        if is_inline && !node.span.is_empty() {
            return Some(vec![(node.span.clone(), value)]);
        }
        let start = self.find_value_offset(key)?;
        let end = start.max(self.find_content_end(node, key)?);
        Some(vec![(start..end, format!(" {value}"))])
    }

    fn insert_entry(&self, map: &Node, key: &str, path: &[String]) -> Option<Vec<Splice>> {
        let entry = format!("{key}: {}", self.format_value(path));
        let preceding_entry = (self.edit.preceding_key.and_then(|key| map.find_entry(key)))
            .or_else(|| map.children().last_chunk());
        let Some([preceding_key, preceding_value]) = preceding_entry else {
            return Some(vec![(map.span.clone(), format!("{{ {entry} }}"))]);
        };
        let end = self.find_content_end(preceding_value, preceding_key)?;
        if map.is_flow_style(self.text) {
            return Some(create_insertion(end, format!(", {entry}")));
        }
        let indent = self.get_line_prefix(preceding_key.span.start).len();
        let line = format!("{}{:indent$}{entry}", self.get_newline(), "");
        Some(create_insertion(self.find_line_end(end), line))
    }

    /// Returns the offset after the colon that follows `key`.
    fn find_value_offset(&self, key: &Node) -> Option<usize> {
        Some(key.span.end + self.text[key.span.end..].find(':')? + 1)
    }

    /// Returns the end of `value`. The parser's span of a blank value is not in its entry.
    fn find_content_end(&self, value: &Node, key: &Node) -> Option<usize> {
        match &value.kind {
            NodeKind::Map(children) if !value.is_flow_style(self.text) => {
                let [last_key, last_value] = children.last_chunk()?;
                self.find_content_end(last_value, last_key)
            }
            NodeKind::List(children) if !value.is_flow_style(self.text) => {
                self.find_content_end(children.last()?, key)
            }
            NodeKind::Scalar(content, ScalarStyle::Plain)
                if ["", "~"].contains(&&content[..]) && &self.text[value.span.clone()] != "~" =>
            {
                self.find_value_offset(key)
            }
            _ => Some(value.span.end),
        }
    }

    fn get_line_prefix(&self, offset: usize) -> &str {
        let before = &self.text[..offset];
        before
            .rsplit_once('\n')
            .map_or(before, |(_, prefix)| prefix)
    }

    fn find_line_end(&self, offset: usize) -> usize {
        let length = self.text[offset..].find(['\r', '\n']);
        length.map_or(self.text.len(), |length| offset + length)
    }

    fn get_newline(&self) -> &'static str {
        if self.text.contains("\r\n") {
            "\r\n"
        } else {
            "\n"
        }
    }
}
