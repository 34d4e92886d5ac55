//! The strip of versions, their outcomes and the changes, for both front ends.

use super::state::{BisectStage, BisectState};
use super::{Bisection, Change, Direction, InstallPolicy, Step, Version};
use crate::installer::state::InstallerState;
use crate::outcome::Outcome;
use crate::styled::{StyledLine, StyledSpan, TextLayout, TextStyle};
use crate::text;

const MIN_CELL_WIDTH: usize = 7;
const MAX_CELL_WIDTH: usize = 48;

/// One version or release in the strip.
struct StripCell {
    number: String,
    symbol: &'static str,
    style: TextStyle,
    /// The direction of a change between this cell and the next.
    next_change: Option<Direction>,
}

fn get_direction_style(direction: Direction) -> TextStyle {
    match direction {
        Direction::Worse => TextStyle::Error,
        Direction::Better => TextStyle::Success,
        Direction::Different => TextStyle::Warning,
    }
}

fn get_symbol(version: &Version) -> (&'static str, TextStyle) {
    match version.get_outcome() {
        Some(outcome) => (outcome.symbol(), TextStyle::from_outcome(outcome)),
        None if version.device.is_err() => (Outcome::Cancelled.symbol(), TextStyle::Dim),
        None => ("·", TextStyle::Dim),
    }
}

impl Bisection {
    fn list_strip_cells(&self, stage: &BisectStage) -> Vec<StripCell> {
        let changes = self.list_changes();
        let untested_releases = self.list_untested_releases([0, self.versions.len() - 1]);
        let mut releases = untested_releases.into_iter().peekable();
        let mut cells = Vec::new();
        let find_change = |index: usize| {
            let is_spanning = |change: &&Change| {
                (change.version_indices[0]..change.version_indices[1]).contains(&index)
            };
            changes
                .iter()
                .find(is_spanning)
                .map(|change| change.direction)
        };
        for (index, version) in self.versions.iter().enumerate() {
            while let Some(release) =
                releases.next_if(|release| version.compare_with_release(release).is_gt())
            {
                let (symbol, style) = match stage {
                    BisectStage::Installing(active) if active == release => {
                        ("↓", TextStyle::Accent)
                    }
                    BisectStage::AwaitingConsent(active) if active == release => {
                        ("?", TextStyle::Accent)
                    }
                    _ => ("○", TextStyle::Dim),
                };
                let next_change = find_change(index.saturating_sub(1));
                cells.push(StripCell {
                    number: release.version.clone(),
                    symbol,
                    style,
                    next_change,
                });
            }
            let (symbol, style) = match stage {
                BisectStage::Running(Step::Attempt(indices))
                    if version.attempts.is_empty() && indices.contains(&index) =>
                {
                    ("…", TextStyle::Accent)
                }
                _ => get_symbol(version),
            };
            cells.push(StripCell {
                number: version.format_number(),
                symbol,
                style,
                next_change: find_change(index),
            });
        }
        cells
    }

    /// Two lines, the numbers and the outcomes, repeated if they exceed `width`. A thick line joins
    /// the two sides of a change.
    pub fn render_strip(&self, stage: &BisectStage, width: usize) -> Vec<StyledLine> {
        let cells = self.list_strip_cells(stage);
        let number_width = cells
            .iter()
            .map(|cell| cell.number.len() + 2)
            .max()
            .unwrap_or(0);
        let cell_width = (width / cells.len())
            .clamp(MIN_CELL_WIDTH, MAX_CELL_WIDTH)
            .max(number_width);
        let mut lines = Vec::new();
        let chunk_size = (width / cell_width).max(1);
        for (chunk_index, chunk) in cells.chunks(chunk_size).enumerate() {
            let (mut numbers, mut symbols) = (Vec::new(), Vec::new());
            for (offset, cell) in chunk.iter().enumerate() {
                let number_style = if cell.style == TextStyle::Dim {
                    TextStyle::Dim
                } else {
                    TextStyle::Strong
                };
                numbers.push(StyledSpan::new(
                    text::pad_to_width(&cell.number, cell_width),
                    number_style,
                ));
                symbols.push(StyledSpan::new(cell.symbol, cell.style).into_bold());
                let (character, style) = match cell.next_change {
                    _ if chunk_index * chunk_size + offset + 1 == cells.len() => continue,
                    Some(direction) => ("━", get_direction_style(direction)),
                    None => ("─", TextStyle::Dim),
                };
                symbols.push(StyledSpan::new(
                    format!(" {} ", character.repeat(cell_width - 3)),
                    style,
                ));
            }
            lines.extend([numbers, symbols]);
        }
        lines
    }

    /// A line for each version: its id, its outcome and its number of tries, all of one width.
    pub fn render_version_rows(&self) -> Vec<StyledLine> {
        let format_cells = |version: &Version| {
            let tries = match version.attempts.len() {
                // The outcome of a flaky version has the count.
                count if count == 0 || version.is_flaky() => String::new(),
                1 => "1 try".into(),
                count => format!("{count} tries"),
            };
            [version.id.clone(), version.format_outcome(), tries]
        };
        let rows = Vec::from_iter(self.versions.iter().map(format_cells));
        let render_row = |(version, cells): (&Version, &[String; 3])| {
            let (symbol, style) = get_symbol(version);
            let mut line = vec![StyledSpan::new(format!("{symbol} "), style)];
            for (index, style) in [TextStyle::Accent, style, TextStyle::Dim]
                .into_iter()
                .enumerate()
            {
                let widths = rows.iter().map(|cells| text::measure_width(&cells[index]));
                let width = widths.max().unwrap_or(0) + 2;
                line.push(StyledSpan::new(
                    text::pad_to_width(&cells[index], width),
                    style,
                ));
            }
            line
        };
        self.versions.iter().zip(&rows).map(render_row).collect()
    }

    /// Each version's row, with its message.
    pub fn render_versions(&self) -> Vec<StyledLine> {
        let mut lines = Vec::new();
        for (version, mut line) in self.versions.iter().zip(self.render_version_rows()) {
            let message = version.format_message();
            if message.lines().count() <= 1 {
                line.push(StyledSpan::new(message, TextStyle::Plain));
                lines.push(line);
            } else {
                lines.push(line);
                lines.extend(indent_text(
                    &message,
                    TextLayout::UNBOUNDED,
                    TextStyle::Plain,
                ));
            }
        }
        lines
    }

    /// The changes, and what limits them.
    pub fn render_conclusion(&self, layout: TextLayout) -> Vec<StyledLine> {
        let format_pair = |pair: [usize; 2]| {
            pair.map(|index| self.versions[index].id.as_str())
                .join(" → ")
        };
        let changes = self.list_changes();
        let mut lines = Vec::new();
        for change in &changes {
            lines.push(vec![
                StyledSpan::new(
                    format!("{}: ", change.direction.name()),
                    get_direction_style(change.direction),
                )
                .into_bold(),
                StyledSpan::new(format_pair(change.version_indices), TextStyle::Strong),
            ]);
            lines.extend(indent_text(&change.message, layout, TextStyle::Plain));
            if !change.is_confirmed {
                let warning = "unconfirmed: the failure is intermittent, and may also occur in the passing version";
                lines.extend(indent_text(warning, layout, TextStyle::Warning));
            }
        }
        if changes.is_empty() && self.is_complete {
            let tested_versions = Vec::from_iter(
                self.versions
                    .iter()
                    .filter(|version| version.device.is_ok()),
            );
            let outcome = tested_versions
                .first()
                .and_then(|version| version.get_outcome());
            let summary = format!(
                "No change in {}: the outcome is `{}` on each.",
                text::format_count(tested_versions.len(), "version"),
                outcome.unwrap_or(Outcome::Ok)
            );
            lines.extend(layout.wrap_text(&summary, TextStyle::Strong));
        }
        let pair_notes = self.list_pair_notes().into_iter();
        let notes = pair_notes.map(|(pair, note)| format!("{}: {note}", format_pair(pair)));
        for note in notes.chain(self.list_coverage_notes()) {
            lines.extend(layout.wrap_text(&note, TextStyle::Dim));
        }
        lines
    }

    fn list_coverage_notes(&self) -> Vec<String> {
        let mut notes = Vec::from_iter(self.note.clone());
        let untested_releases = self.list_untested_releases([0, self.versions.len() - 1]);
        if !untested_releases.is_empty() {
            let ids = Vec::from_iter(untested_releases.iter().map(|release| release.format_id()));
            notes.push(format!("Not tested: {}.", ids.join(", ")));
        } else if self.options.install_policy == InstallPolicy::Never
            && self.releases.is_empty()
            && self.find_release_family().is_some()
        {
            notes.push("conda-forge may have versions in between; --install tests them.".into());
        }
        if !self.installed_ids.is_empty() {
            let ids = self.installed_ids.join(" ");
            notes.push(format!(
                "This bisection installed drivers. To delete them: clscope drivers remove {ids}"
            ));
        }
        notes
    }
}

fn indent_text(content: &str, layout: TextLayout, style: TextStyle) -> Vec<StyledLine> {
    let column_count = layout.column_count.saturating_sub(4).max(1);
    let mut lines = TextLayout {
        column_count,
        ..layout
    }
    .wrap_text(content, style);
    for line in &mut lines {
        line.insert(0, StyledSpan::new("    ", TextStyle::Plain));
    }
    lines
}

impl BisectState {
    /// One line about the current stage. Empty when idle.
    pub fn render_status(&self, installer: &InstallerState) -> StyledLine {
        let get_id = |index: &usize| {
            self.bisection
                .as_ref()
                .map_or("", |bisection| &bisection.versions[*index].id)
        };
        let status_text = match &self.stage {
            BisectStage::Idle | BisectStage::Ready => return Vec::new(),
            BisectStage::SearchingReleases | BisectStage::Installing(_) if installer.is_busy() => {
                return installer.render_progress();
            }
            BisectStage::LoadingDrivers(..)
            | BisectStage::SearchingReleases
            | BisectStage::Installing(_) => "loading drivers".into(),
            BisectStage::ReadingFiles(_) => "reading input files".into(),
            BisectStage::Running(Step::Attempt(indices)) => format!(
                "testing {}",
                Vec::from_iter(indices.iter().map(get_id)).join(", ")
            ),
            BisectStage::Running(Step::ComparePair(pair)) => {
                let [before, after] = pair.each_ref().map(get_id);
                format!("comparing {before} with {after} {}", self.status_text)
            }
            BisectStage::AwaitingConsent(release) => format!(
                "Install {} from conda-forge and test it?",
                release.format_id()
            ),
        };
        vec![StyledSpan::new(status_text, TextStyle::Accent)]
    }
}
