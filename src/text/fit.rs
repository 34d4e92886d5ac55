//! Wraps and shortens text at word, identifier and path boundaries. All results are printable.

use textwrap::WordSeparator;
use textwrap::core::{Word, break_words};
use textwrap::wrap_algorithms::wrap_first_fit;
use unicode_width::UnicodeWidthChar;

use super::{escape_controls, measure_width};

/// A word that is wider than a line is broken after one of these.
const WORD_BREAK_CHARACTERS: [char; 7] = ['/', '_', ',', ':', '=', '-', '('];
/// Marks omitted words. The space distinguishes it from the ellipsis inside a shortened word.
pub const OMISSION_SUFFIX: &str = " …";

/// Breaks one line into lines of at most `columns` columns. A word is broken only if it is wider
/// than a line, and then at a separator if it has one.
pub fn wrap_line(line: &str, columns: usize) -> Vec<String> {
    let columns = columns.max(1);
    let line = escape_controls(line);
    if measure_width(&line) <= columns {
        return vec![line.trim_end_matches(' ').into()];
    }
    let mut fragments = Vec::new();
    for word in WordSeparator::AsciiSpace.find_words(&line) {
        if measure_width(word.word) <= columns {
            fragments.push(word);
            continue;
        }
        let parts = word.word.split_inclusive(WORD_BREAK_CHARACTERS);
        fragments.extend(break_words(parts.map(Word::from), columns));
        if let Some(last_part) = fragments.last_mut() {
            last_part.whitespace = word.whitespace;
        }
    }
    let join_words = |words: &[Word]| {
        let parts = words.iter().flat_map(|word| [word.word, word.whitespace]);
        String::from_iter(parts).trim_end_matches(' ').to_owned()
    };
    let lines = wrap_first_fit(&fragments, &[columns as f64]);
    lines.into_iter().map(join_words).collect()
}

/// Returns the byte length of the longest run of `characters` that fits in `columns`.
fn measure_fitting_length(characters: impl Iterator<Item = char>, columns: usize) -> usize {
    let mut used_width = 0;
    let fitting_characters = characters.take_while(|character| {
        used_width += character.width().unwrap_or(0);
        used_width <= columns
    });
    fitting_characters.map(char::len_utf8).sum()
}

/// Replaces the middle of `name` with an ellipsis, and keeps at least `min_suffix_width` columns
/// of its end if they fit.
fn elide_before_suffix(name: &str, columns: usize, min_suffix_width: usize) -> String {
    if measure_width(name) <= columns {
        return name.into();
    }
    let Some(kept_width) = columns.checked_sub(1) else {
        return String::new();
    };
    let suffix_width = (kept_width / 2).max(min_suffix_width).min(kept_width);
    let prefix_end = measure_fitting_length(name.chars(), kept_width - suffix_width);
    let suffix_start = name.len() - measure_fitting_length(name.chars().rev(), suffix_width);
    format!("{}…{}", &name[..prefix_end], &name[suffix_start..])
}

/// Shortens an identifier to at most `columns` columns. Both ends stay, since similar names differ
/// at either.
pub fn elide_middle(name: &str, columns: usize) -> String {
    elide_before_suffix(&escape_controls(name), columns, 0)
}

/// Shortens a path, or a location such as `src/a.cl:3:7`, to at most `columns` columns by omitting
/// directories from its middle. The file name is shortened only if it does not fit alone, and then
/// keeps its extension and line number.
pub fn elide_path(path: &str, columns: usize) -> String {
    let path = escape_controls(path);
    if measure_width(&path) <= columns {
        return path.into_owned();
    }
    let separator_offsets = path.trim_end_matches('/').match_indices('/');
    let separator_offsets = Vec::from_iter(separator_offsets.map(|(offset, _)| offset));
    // An absolute path keeps its first directory with the root.
    let root_end = separator_offsets.iter().find(|offset| **offset > 0);
    let root = &path[..root_end.map_or(0, |offset| offset + 1)];
    for prefix in [root, ""] {
        let mut candidates = (separator_offsets.iter())
            .filter(|offset| **offset > prefix.len())
            .map(|offset| format!("{prefix}…{}", &path[*offset..]));
        if let Some(elided) = candidates.find(|elided| measure_width(elided) <= columns) {
            return elided;
        }
    }
    let name = &path[separator_offsets.last().map_or(0, |offset| offset + 1)..];
    let suffix_start = name.rfind('.').or(name.find(':')).unwrap_or(name.len());
    elide_before_suffix(name, columns, measure_width(&name[suffix_start..]))
}

/// A device id such as `pocl-3.1/cpu` is not a path.
fn is_path(word: &str) -> bool {
    word.rsplit_once('/').is_some_and(|(directory, name)| {
        directory.contains('/') || name.trim_end_matches('.').contains('.')
    })
}

/// Returns the byte length of the whole words at the start of `line` that fit in `columns` together
/// with [`OMISSION_SUFFIX`]. `line` must be printable. `None` if the first word does not fit.
pub fn find_word_boundary(line: &str, columns: usize) -> Option<usize> {
    // The range includes the space after the last word, which is also the suffix's first column.
    let max_length = measure_fitting_length(line.chars(), columns.saturating_sub(1));
    let words = line[..line[..max_length].rfind(' ')?].trim_end();
    (!words.is_empty()).then_some(words.len())
}

/// Shortens a phrase to at most `columns` columns. Its paths lose their middle first, and then its
/// last words are omitted.
pub fn truncate_words(phrase: &str, columns: usize) -> String {
    let phrase = escape_controls(phrase);
    let mut excess_width = measure_width(&phrase).saturating_sub(columns);
    if excess_width == 0 {
        return phrase.into_owned();
    }
    let shorten_word = |word: &str| {
        let Some((_, name)) = word.rsplit_once('/').filter(|_| is_path(word)) else {
            return word.to_owned();
        };
        let word_width = measure_width(word);
        let min_width = measure_width(name) + measure_width("…/");
        let elided = elide_path(word, word_width.saturating_sub(excess_width).max(min_width));
        excess_width = excess_width.saturating_sub(word_width - measure_width(&elided));
        elided
    };
    let phrase = Vec::from_iter(phrase.trim_end().split(' ').map(shorten_word)).join(" ");
    if measure_width(&phrase) <= columns {
        return phrase;
    }
    match find_word_boundary(&phrase, columns) {
        Some(length) => [&phrase[..length], OMISSION_SUFFIX].concat(),
        None => match phrase.split_whitespace().next().unwrap_or_default() {
            word if is_path(word) => elide_path(word, columns),
            word => elide_middle(word, columns),
        },
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn paths_keep_their_name_and_line() {
        let location = "/home/ada/project/kernels/blur.cl:12:3";
        assert_eq!(
            [38, 30, 25, 15, 12, 11].map(|columns| elide_path(location, columns)),
            [
                location,
                "/home/…/kernels/blur.cl:12:3",
                "/home/…/blur.cl:12:3",
                "…/blur.cl:12:3",
                "blur.cl:12:3",
                "bl….cl:12:3"
            ]
        );
    }

    #[test]
    fn phrases_lose_directories_and_then_whole_words() {
        let phrase = "src/gpu/kernels/a.cl on pocl-3.1/cpu: 2 errors";
        assert_eq!(
            [40, 31, 22, 4].map(|columns| truncate_words(phrase, columns)),
            [
                "src/…/a.cl on pocl-3.1/cpu: 2 errors",
                "…/a.cl on pocl-3.1/cpu: 2 …",
                "…/a.cl on …",
                "a.cl"
            ]
        );
        assert_eq!(truncate_words("gemm_tiled_f32 failed", 9), "gemm…_f32");
    }

    #[test]
    fn only_words_wider_than_a_line_are_broken() {
        assert_eq!(
            wrap_line("has cl_khr_fp64 cl_khr_int64_base_atomics too", 13),
            ["has", "cl_khr_fp64", "cl_khr_int64_", "base_atomics", "too"]
        );
        assert_eq!(wrap_line("abcdefg", 3), ["abc", "def", "g"]);
        assert_eq!(wrap_line("", 3), [""]);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn results_fit_and_wrapping_loses_nothing(
            input in "[ab/._: é漢\t]{0,40}",
            columns in 0..30_usize,
        ) {
            for shorten in [elide_path, elide_middle, truncate_words] {
                prop_assert!(measure_width(&shorten(&input, columns)) <= columns);
            }
            let lines = wrap_line(&input, columns);
            prop_assert!(lines.iter().all(|line| measure_width(line) <= columns.max(2)));
            prop_assert_eq!(lines.concat().replace(' ', ""), input.replace([' ', '\t'], ""));
        }
    }
}
