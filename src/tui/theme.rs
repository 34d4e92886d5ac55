//! Semantic styles. They use the terminal's palette, so they work on dark and light backgrounds.

use ratatui::style::Style;

use crate::outcome::Outcome;

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dim();
pub const ACCENT: Style = Style::new().cyan();
pub const HEADING: Style = Style::new().light_blue().bold();
pub const SUCCESS: Style = Style::new().green();
pub const WARNING: Style = Style::new().yellow();
pub const ERROR: Style = Style::new().red();
pub const MEMORY: Style = Style::new().magenta();
pub const SELECTED: Style = Style::new().reversed();

pub const KEYWORD: Style = Style::new().magenta();
pub const TYPE: Style = Style::new().light_blue();
pub const LITERAL: Style = Style::new().green();

pub fn get_outcome_style(outcome: Outcome) -> Style {
    match outcome {
        Outcome::Ok => SUCCESS,
        Outcome::Unsupported | Outcome::Cancelled => DIM,
        _ => ERROR,
    }
}
