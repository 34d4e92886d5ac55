//! Draws every view at three window sizes, and checks the rules that all of them share.

use std::collections::HashSet;

use super::Tab;
use super::app::App;
use super::builds::tests::add_directory_builds;
use super::doctor::tests::create_diagnosed_app;
use super::fixtures::{
    add_bench_results, add_builds, add_profile_results, add_sensor_readings, create_app,
};
use super::stacks::tests::create_sampled_app;
use super::testing::{press_keys, render_screen};
use super::trace::tests::create_traced_app;

const WINDOW_SIZES: [(u16, u16); 3] = [(80, 24), (120, 35), (200, 50)];
const BORDER_CHARACTERS: [char; 2] = ['│', '┃'];

/// Nothing needs shortening in a window of this size.
const REFERENCE_SIZE: (u16, u16) = (420, 90);

/// Whether a word in `screen` lacks the end that it has in `reference_screen`: it ends with an
/// ellipsis, or it stops between two letters at a pane's right border.
fn has_cut_word(screen: &str, reference_screen: &str) -> bool {
    let reference_words = HashSet::<&str>::from_iter(reference_screen.split_whitespace());
    let is_prefix = |word: &str| {
        let mut suffixes = reference_words
            .iter()
            .filter_map(|other| other.strip_prefix(word));
        suffixes.any(|suffix| suffix.starts_with(char::is_alphabetic))
    };
    let words = Vec::from_iter(screen.split_whitespace());
    words.array_windows().any(|[word, next_word]| {
        let stem = word.trim_end_matches('…');
        !reference_words.contains(word)
            && stem.ends_with(char::is_alphabetic)
            && (stem != *word
                || (next_word.starts_with(BORDER_CHARACTERS) && stem.len() > 4 && is_prefix(stem)))
    })
}

/// Returns the first rule that `screen` breaks.
fn find_broken_rule(screen: &str, reference_screen: &str, height: u16) -> Option<&'static str> {
    let lines = Vec::from_iter(screen.lines());
    let body = &lines[1..usize::from(height) - 1];
    // The cells of a matrix are separate results, so its rows may have both marks.
    let has_mixed_marks =
        |cell: &str| cell.contains('✓') && cell.contains('✗') && !cell.contains(".cl ");
    let rules = [
        (lines[0].contains("7 Trace"), "the header lists Trace"),
        (
            lines[lines.len() - 1].contains("q quit") || screen.contains("esc close"),
            "the footer has a key that leaves",
        ),
        (
            body.iter().all(|line| !line.trim().is_empty()),
            "no row is outside a frame and blank",
        ),
        (
            !has_cut_word(screen, reference_screen),
            "no word is cut at its end",
        ),
        (
            !body
                .iter()
                .flat_map(|line| line.split(BORDER_CHARACTERS))
                .any(has_mixed_marks),
            "no tick is beside a failure",
        ),
    ];
    rules
        .into_iter()
        .find(|(is_met, _)| !is_met)
        .map(|(_, rule)| rule)
}

/// Checks the view after each element of `key_sequences`.
fn check_views(app: &mut App, key_sequences: &[&str]) {
    for keys in key_sequences {
        press_keys(app, keys);
        let reference_screen = render_screen(app, REFERENCE_SIZE.0, REFERENCE_SIZE.1);
        for (width, height) in WINDOW_SIZES {
            let screen = render_screen(app, width, height);
            if let Some(rule) = find_broken_rule(&screen, &reference_screen, height) {
                panic!("after {keys:?} at {width}x{height}, expected that {rule}:\n{screen}");
            }
        }
    }
}

#[test]
fn every_view_follows_the_layout_rules() {
    for cpu_count in [0, 2, 5] {
        let mut app = create_app(cpu_count, Tab::Devices);
        check_views(&mut app, &["a", "\x1b2", "3", "4", "5", "7", "Z"]);

        let mut app = create_app(cpu_count, Tab::Devices);
        add_directory_builds(&mut app);
        add_sensor_readings(&mut app);
        check_views(
            &mut app,
            &[
                "", "l", "hg\r", "\x1bM", "z", "2", "jjj", "z", "+", "f", "/none\r", "\x1b+:",
            ],
        );
        check_views(&mut create_diagnosed_app(cpu_count), &["", "\r", "\x1bll"]);
    }
    let mut app = create_app(2, Tab::Builds);
    add_builds(&mut app);
    add_bench_results(&mut app);
    add_profile_results(&mut app);
    check_views(&mut app, &["", "3", "4"]);
    check_views(&mut create_traced_app(), &["", "n", "l", "llz"]);
    check_views(&mut create_sampled_app(), &["", "F"]);
}

#[test]
fn help_shows_every_description_whole_in_the_smallest_window() {
    let mut app = create_traced_app();
    add_directory_builds(&mut app);
    for tab in Tab::ALL {
        let key = app.keymap.get_primary_key(tab.to_action()).to_owned();
        press_keys(&mut app, &format!("{key}?"));
        let first_page = render_screen(&app, 80, 24);
        let is_scrollable = first_page.contains("↑ ↓ scroll");
        press_keys(&mut app, if is_scrollable { "G" } else { "" });
        let pages = first_page + &render_screen(&app, 80, 24);
        let words = Vec::from_iter(pages.split_whitespace());
        for (.., description) in app.screens.get(*tab).get_hints(&app.app_state) {
            assert!(
                description.split(' ').all(|word| words.contains(&word)),
                "{description}\n{pages}"
            );
        }
        assert!(pages.contains("Quit clscope"), "{pages}");
        press_keys(&mut app, "?");
    }
}
