//! Reads a kernel's parameters from its source, for drivers that keep no argument information.

use super::wire::ParameterInfo;
use crate::build::outline::{OutlineNode, SourceOutline};

const PARAMETER_QUALIFIERS: [&str; 11] = [
    "global",
    "local",
    "constant",
    "private",
    "const",
    "restrict",
    "volatile",
    "read_only",
    "write_only",
    "read_write",
    "restrict__",
];

/// Finds the definition of `kernel_name` that has `parameter_count` parameters. Without a
/// preprocessor, that fails if a macro or a directive supplies some of them.
pub fn find_parameters(
    text: &str,
    kernel_name: &str,
    parameter_count: usize,
) -> Option<Vec<ParameterInfo>> {
    let outline = SourceOutline::parse(text);
    let is_named = |node: &&OutlineNode| {
        let list_start = outline.find_parameter_list(node);
        node.nesting_depth == 0
            && list_start.is_some_and(|index| outline.token_text(index - 1) == kernel_name)
    };
    outline.nodes.iter().filter(is_named).find_map(|node| {
        let parse_between = |&[start, end]: &[usize; 2]| {
            let tokens = (start + 1..end).map(|index| outline.token_text(index));
            parse_parameter(&Vec::from_iter(tokens))
        };
        let delimiters = outline.list_parameter_delimiters(node);
        let parameters: Option<Vec<_>> = delimiters.array_windows().map(parse_between).collect();
        parameters.filter(|parameters| parameters.len() == parameter_count)
    })
}

fn parse_parameter(tokens: &[&str]) -> Option<ParameterInfo> {
    let (name, type_tokens) = tokens.split_last()?;
    let is_identifier = name.starts_with(|c: char| c == '_' || c.is_ascii_alphabetic());
    if !is_identifier || type_tokens.is_empty() || tokens.iter().any(|token| token.starts_with('#'))
    {
        return None;
    }
    let (qualifiers, type_words): (Vec<&str>, Vec<&str>) = type_tokens
        .iter()
        .partition(|token| PARAMETER_QUALIFIERS.contains(&token.trim_start_matches("__")));
    Some(ParameterInfo {
        name: (*name).into(),
        type_name: type_words.join(" ").replace(" *", "*"),
        is_local: qualifiers.iter().any(|word| word.ends_with("local")),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_plain_declarations_and_rejects_conditional_ones() {
        let text = "kernel void a(__local const float *restrict x, /* n */ unsigned int n) {}\n\
                    kernel void b(int n\n#if EXTRA\n, int m\n#endif\n) {}";
        let parameters = find_parameters(text, "a", 2).unwrap();
        let fields = parameters
            .iter()
            .map(|found| (&*found.name, &*found.type_name, found.is_local));
        assert_eq!(
            Vec::from_iter(fields),
            [("x", "float*", true), ("n", "unsigned int", false)]
        );
        assert_eq!(
            [find_parameters(text, "a", 3), find_parameters(text, "b", 2)],
            [None, None]
        );
    }
}
