//! An OpenCL C lexer for include scanning, highlighting and reduction. It accepts any input.

use std::ops::Range;

use logos::{Lexer, Logos};

#[derive(Logos, Clone, Copy, Debug, PartialEq, Eq)]
#[logos(skip r"[ \t\r\n\f]+")]
pub enum TokenKind {
    #[token("//", consume_line)]
    #[token("/*", consume_comment)]
    Comment,
    /// A whole preprocessor line, with its continuations.
    #[token("#", consume_directive)]
    Directive,
    #[regex(r#"["']"#, consume_literal)]
    Literal,
    #[regex(r"\.?[0-9][0-9a-zA-Z_.]*")]
    Number,
    #[regex(r"[a-zA-Z_][a-zA-Z0-9_]*")]
    Name,
    /// Any other character.
    Symbol,
}

pub fn tokenize(text: &str) -> impl Iterator<Item = (TokenKind, Range<usize>)> {
    TokenKind::lexer(text)
        .spanned()
        .map(|(token, span)| (token.unwrap_or(TokenKind::Symbol), span))
}

/// The length up to the first newline that no backslash escapes.
fn find_line_end(text: &str) -> usize {
    let is_end =
        |&(offset, _): &(usize, &str)| !text[..offset].trim_end_matches('\r').ends_with('\\');
    text.match_indices('\n')
        .find(is_end)
        .map_or(text.len(), |(offset, _)| offset)
}

fn find_comment_end(text: &str) -> usize {
    text.find("*/").map_or(text.len(), |offset| offset + 2)
}

/// An unclosed literal ends with its line.
fn find_literal_end(text: &str, quote: u8) -> usize {
    let mut is_escaped = false;
    for (offset, byte) in text.bytes().enumerate() {
        match byte {
            b'\n' if !is_escaped => return offset,
            byte if byte == quote && !is_escaped => return offset + 1,
            b'\r' => {}
            byte => is_escaped = byte == b'\\' && !is_escaped,
        }
    }
    text.len()
}

fn consume_line(lexer: &mut Lexer<TokenKind>) {
    lexer.bump(find_line_end(lexer.remainder()));
}

fn consume_comment(lexer: &mut Lexer<TokenKind>) {
    lexer.bump(find_comment_end(lexer.remainder()));
}

fn consume_literal(lexer: &mut Lexer<TokenKind>) {
    lexer.bump(find_literal_end(
        lexer.remainder(),
        lexer.slice().as_bytes()[0],
    ));
}

/// A block comment that opens in a directive extends the directive past the newline.
fn consume_directive(lexer: &mut Lexer<TokenKind>) {
    let text = lexer.remainder();
    let mut offset = 0;
    loop {
        offset += match text.as_bytes()[offset..] {
            [] | [b'\n', ..] => break,
            [b'\\', b'\r', b'\n', ..] => 3,
            [b'\\', b'\n', ..] => 2,
            [b'/', b'*', ..] => 2 + find_comment_end(&text[offset + 2..]),
            [b'/', b'/', ..] => find_line_end(&text[offset..]),
            [quote @ (b'"' | b'\''), ..] => 1 + find_literal_end(&text[offset + 1..], quote),
            _ => 1,
        };
    }
    lexer.bump(offset);
}

/// Splits a directive into its name and operands, such as "include" and "<a.h>".
pub fn split_directive(directive: &str) -> (&str, &str) {
    let body = directive.trim_start_matches('#').trim();
    let (name, operands) = body.split_at(
        body.find(|c: char| !c.is_ascii_alphabetic() && c != '_')
            .unwrap_or(body.len()),
    );
    (name, operands.trim())
}

/// Lists every identifier-like substring, including those in comments and directives.
pub fn list_identifiers(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
        .filter(|name| !name.is_empty())
}

/// Returns 1 for a token that opens a conditional, -1 for `#endif`, and otherwise 0.
pub fn get_conditional_depth_change(token: &str) -> i32 {
    match token.starts_with('#').then(|| split_directive(token).0) {
        Some("if" | "ifdef" | "ifndef") => 1,
        Some("endif") => -1,
        _ => 0,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn lexes_comments_literals_and_directives_as_single_tokens() {
        let text = "# define A \\\r\n 1 /* a\nb */\nx = \"\\\"#\"; // #no\n'é";
        let token_texts: Vec<&str> = tokenize(text).map(|(_, span)| &text[span]).collect();
        assert_eq!(
            token_texts,
            [
                "# define A \\\r\n 1 /* a\nb */",
                "x",
                "=",
                "\"\\\"#\"",
                ";",
                "// #no",
                "'é"
            ]
        );
    }

    proptest! {
        #![proptest_config(crate::testing::make_proptest_config())]

        #[test]
        fn tokens_cover_all_text_except_whitespace(text in "[a1 \n\r#/*\"'\\\\é{.]{0,60}") {
            let lexed: String = tokenize(&text).map(|(_, span)| &text[span]).collect();
            let whitespace = [' ', '\n', '\r'];
            prop_assert_eq!(lexed.replace(whitespace, ""), text.replace(whitespace, ""));
        }
    }
}
