//! Reads text files, and formats text and quantities for display.

mod fit;

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use bytesize::ByteSize;

pub use fit::{
    OMISSION_SUFFIX, elide_middle, elide_path, find_word_boundary, truncate_words, wrap_line,
};

/// Decodes a file's bytes. A byte order mark selects UTF-16 and is dropped.
pub fn decode_bytes(content: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(content).0
}

/// Reads a regular file of at most `limit` bytes. A pipe or a device node could block or never end.
pub fn read_bytes(path: &Path, limit: ByteSize) -> io::Result<Vec<u8>> {
    let metadata = path.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::other("not a regular file"));
    }
    if metadata.len() > limit.as_u64() {
        return Err(io::Error::other(format!(
            "file size exceeds the limit of {}: got {} bytes",
            format_bytes(limit.as_u64()),
            metadata.len()
        )));
    }
    let mut content = Vec::with_capacity(metadata.len() as usize);
    File::open(path)?
        .take(limit.as_u64())
        .read_to_end(&mut content)?;
    Ok(content)
}

pub fn read_text(path: &Path, limit: ByteSize) -> io::Result<String> {
    Ok(decode_bytes(&read_bytes(path, limit)?).into_owned())
}

/// Whether `c` is a control character or a bidirectional formatting character.
pub fn is_unprintable(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Makes one line safe for a terminal: control characters become visible, and tabs become spaces.
pub fn escape_controls(line: &str) -> Cow<'_, str> {
    if !line.contains(is_unprintable) {
        return Cow::Borrowed(line);
    }
    let mut escaped = String::with_capacity(line.len() + 8);
    for c in line.chars() {
        match c {
            '\t' => escaped.push_str("    "),
            c if is_unprintable(c) => escaped.extend(c.escape_default()),
            c => escaped.push(c),
        }
    }
    Cow::Owned(escaped)
}

/// Escapes a cell that a spreadsheet would evaluate as a formula.
pub fn escape_spreadsheet_cell(cell: String) -> String {
    let cell = escape_controls(&cell).into_owned();
    if cell.trim_start().starts_with(['=', '+', '-', '@']) && cell.parse::<f64>().is_err() {
        format!("'{cell}")
    } else {
        cell
    }
}

/// Returns the display width of `line` after [`escape_controls`].
pub fn measure_width(line: &str) -> usize {
    unicode_width::UnicodeWidthStr::width(&*escape_controls(line))
}

/// Pads `line` with spaces to a width of `columns`.
pub fn pad_to_width(line: &str, columns: usize) -> String {
    format!(
        "{line}{}",
        " ".repeat(columns.saturating_sub(measure_width(line)))
    )
}

/// Pads or truncates `content` to exactly `columns` columns. Truncation adds an ellipsis, and may
/// split a word: names, paths and prose use [`elide_middle`], [`elide_path`] and [`truncate_words`].
pub fn fit_to_width(content: &str, columns: usize) -> String {
    let truncated = console::truncate_str(
        &escape_controls(content),
        columns,
        if columns > 0 { "…" } else { "" },
    )
    .into_owned();
    pad_to_width(&truncated, columns)
}

/// Renders a bar that fills `fraction` of `columns`, rounded up to half a column. It uses
/// half-height blocks, so that adjacent bars do not merge.
pub fn render_bar(fraction: f64, columns: usize) -> String {
    let half_column_count = (fraction.clamp(0.0, 1.0) * 2.0 * columns as f64).ceil() as usize;
    "▄".repeat(half_column_count / 2) + ["", "▖"][half_column_count % 2]
}

/// Renders one block for each value, with a full block at `max_value`.
pub fn render_sparkline(values: impl IntoIterator<Item = f64>, max_value: f64) -> String {
    let block = |value: f64| {
        ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█']
            [((value / max_value * 7.0).round() as usize).min(7)]
    };
    values.into_iter().map(block).collect()
}

/// Returns the ASCII fallback for a character that clscope draws with.
pub fn to_ascii(c: char) -> char {
    match c {
        _ if c.is_ascii() => c,
        '─' | '┄' | '–' | '—' | '▂' | '▃' | '▖' => '-',
        '━' | '▄' | '▅' | '‖' => '=',
        '│' | '┊' | '┃' | '▐' | '↕' | '├' => '|',
        '└' => '`',
        '\u{2500}'..='\u{257f}' | '✓' | '▒' => '+',
        '▁' => '_',
        '·' | '░' | '\u{2800}'..='\u{28ff}' => '.',
        '▓' | '•' | '●' | '◆' | '★' => '*',
        '\u{2580}'..='\u{259f}' => '#',
        '✗' | '×' | 'χ' => 'x',
        '…' | '±' | '≈' => '~',
        '≠' | '⚠' => '!',
        '→' | '›' | '≥' | '▶' | '▸' => '>',
        '←' | '‹' | '≤' | '◀' => '<',
        '↑' | '▲' => '^',
        '↓' | '▼' | '▾' => 'v',
        '○' => 'o',
        '°' => ' ',
        'µ' => 'u',
        'σ' => 's',
        '²' => '2',
        '³' => '3',
        _ => '?',
    }
}

/// Returns the choice most similar to `input`, if `input` is a likely misspelling of it.
pub fn find_closest_name<'a>(input: &str, valid_names: &[&'a str]) -> Option<&'a str> {
    let similarity = |name: &str| {
        strsim::normalized_damerau_levenshtein(&input.to_lowercase(), &name.to_lowercase())
    };
    let best = valid_names
        .iter()
        .map(|name| (similarity(name), *name))
        .max_by(|a, b| a.0.total_cmp(&b.0));
    best.filter(|(similarity, _)| *similarity >= 0.6)
        .map(|(_, name)| name)
}

/// Lists all choices, after a suggestion if one is similar to `input`.
pub fn format_choices<S: AsRef<str>>(input: &str, valid_names: &[S]) -> String {
    let names: Vec<&str> = valid_names.iter().map(AsRef::as_ref).collect();
    match find_closest_name(input, &names) {
        Some(name) => format!(
            "did you mean `{name}`? The choices are: {}",
            names.join(", ")
        ),
        None if names.is_empty() => "no choices are available".into(),
        None => format!("the choices are: {}", names.join(", ")),
    }
}

/// Formats `value` with three significant digits, without rounding its integer part.
pub fn format_significant(value: f64) -> String {
    let decimals = match value.abs() {
        99.95.. => 0,
        9.995.. => 1,
        _ => 2,
    };
    format!("{value:.decimals$}")
}

pub fn format_seconds(value: f64) -> String {
    match value {
        0.09995.. => format!("{} s", format_significant(value)),
        0.0009995.. => format!("{} ms", format_significant(value * 1e3)),
        _ => format!("{} µs", format_significant(value * 1e6)),
    }
}

pub fn format_joules(value: f64) -> String {
    match value {
        0.9995.. => format!("{} J", format_significant(value)),
        0.0009995.. => format!("{} mJ", format_significant(value * 1e3)),
        _ => format!("{} µJ", format_significant(value * 1e6)),
    }
}

pub fn format_bytes(byte_count: u64) -> String {
    let size = ByteSize(byte_count).display().iec();
    if size.to_string().find('.') >= Some(3) {
        format!("{size:.0}")
    } else {
        size.to_string().replace(".0 ", " ")
    }
}

/// Formats a count with its noun: "1 error", "2 errors".
pub fn format_count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_control_sequences() {
        assert_eq!(
            escape_controls("a\u{1b}[2J\tb\u{9b}\u{202e}é"),
            "a\\u{1b}[2J    b\\u{9b}\\u{202e}é"
        );
    }

    #[test]
    fn formats_quantities_with_three_digits() {
        assert_eq!(
            [14.23, 0.372, 0.0512, 0.000_25].map(format_seconds),
            ["14.2 s", "0.37 s", "51.2 ms", "250 µs"]
        );
        assert_eq!(
            [48 << 10, 1536, 12, 280_000].map(format_bytes),
            ["48 KiB", "1.5 KiB", "12 B", "273 KiB"]
        );
    }

    #[test]
    fn suggests_similar_choice() {
        assert_eq!(
            format_choices("Alexnt", &["alexnet", "vgg16"]),
            "did you mean `alexnet`? The choices are: alexnet, vgg16"
        );
        assert_eq!(
            format_choices("zzz", &["alexnet"]),
            "the choices are: alexnet"
        );
    }
}
