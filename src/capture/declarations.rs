//! Removes function bodies from a source. Its signatures then compile in a fraction of the time.

use crate::build::lexer::{self, TokenKind};
use crate::build::outline::{OutlineNode, SourceOutline};
use crate::build::{Source, SourceCode};

/// Without a preprocessor this can misjudge braces, so the result may fail to build.
pub fn remove_function_bodies(source: &Source) -> Source {
    let mut stripped = source.clone();
    if let Some(text) = source.text() {
        stripped.code = SourceCode::Text(strip_function_bodies(text).into());
    }
    for text in stripped.headers.values_mut() {
        *text = strip_function_bodies(text).into();
    }
    // An empty function that should return a value draws a warning.
    stripped.options.flags.retain(|flag| flag != "-Werror");
    if let Some(linkage) = &mut stripped.linkage {
        linkage
            .source_options
            .flags
            .retain(|flag| flag != "-Werror");
        linkage.compilation_units = linkage
            .compilation_units
            .iter()
            .map(remove_function_bodies)
            .collect();
    }
    stripped
}

fn is_function(outline: &SourceOutline, node: &OutlineNode) -> bool {
    let mut tokens = outline.list_unnested_tokens(node.token_range.clone());
    node.nesting_depth == 0
        && outline.find_parameter_list(node).is_some()
        && !tokens.any(|index| matches!(outline.token_text(index), "struct" | "union" | "enum"))
}

/// A body's directives are kept, because they can define macros or close a conditional.
fn strip_function_bodies(text: &str) -> String {
    let outline = SourceOutline::parse(text);
    let functions = outline
        .nodes
        .iter()
        .filter(|node| is_function(&outline, node));
    let mut stripped = String::new();
    let mut copied_length = 0;
    for block in functions.flat_map(|node| &node.block_ranges) {
        let range = outline.byte_range(block.clone());
        let body = &text[range.clone()];
        stripped += &text[copied_length..range.start];
        stripped += "{\n";
        for (_, span) in lexer::tokenize(body).filter(|(token, _)| *token == TokenKind::Directive) {
            // An included fragment of the body would refer to the removed variables.
            if lexer::split_directive(&body[span.clone()]).0 != "include"
                && !body[span.clone()].contains("unroll")
            {
                stripped += &body[span];
                stripped += "\n";
            }
        }
        stripped += "}";
        copied_length = range.end;
    }
    stripped + &text[copied_length..]
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn keeps_types_initializers_and_directives() {
        let declarations = "typedef struct ALIGN(8) { int a; } T;\nconstant int t[] = {F(1), 2};\n";
        let text = format!(
            "{declarations}kernel void k(T t) {{\n#define N 4\n#pragma unroll\nfor (;;) {{ f(); }}\n}} // end"
        );
        assert_eq!(
            strip_function_bodies(&text),
            format!("{declarations}kernel void k(T t) {{\n#define N 4\n}} // end")
        );
    }

    proptest! {
        #![proptest_config(crate::testing::make_proptest_config())]

        #[test]
        fn keeps_every_definition(text in "([{}();=aé]|f\\(\\)|else |struct |\n#define A\n){0,40}") {
            prop_assert_eq!(strip_function_bodies(&text).matches("#define").count(), text.matches("#define").count());
        }
    }
}
