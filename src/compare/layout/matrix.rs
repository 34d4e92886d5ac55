//! Renders a list, such as the extensions, as a matrix: a mark for each column, then a name.

use indexmap::IndexSet;

use super::MARKER_WIDTH;
use super::tables::{TableRenderer, render_difference_marker};
use crate::compare::{ComparisonCell, ComparisonRow, format_column_label};
use crate::styled::{StyledLine, StyledSpan, TextStyle};
use crate::text;

pub(super) const MATRIX_LEGEND: &str = "  ● present  + gained  – lost  · absent";
/// Between two matrices on the same lines.
const BLOCK_GAP: usize = 3;
const MIN_BLOCK_HEIGHT: usize = 4;

struct MatrixEntry<'a> {
    member: &'a str,
    /// For each visible column, `None` if its list is unknown.
    presence: Vec<Option<bool>>,
    /// In the first column whose list is known.
    is_in_baseline: bool,
    has_difference: bool,
}

/// "cl_khr_fp64" for "cl_khr_fp64 1.0.0".
fn strip_version(member: &str) -> Option<&str> {
    member.rsplit_once(' ').map(|(name, _)| name)
}

fn render_mark(is_present: Option<bool>, is_in_baseline: bool, width: usize) -> StyledSpan {
    let (mark, style) = match (is_present, is_in_baseline) {
        (None, _) => ('?', TextStyle::Dim),
        (Some(true), true) => ('●', TextStyle::Plain),
        (Some(true), false) => ('+', TextStyle::Success),
        (Some(false), true) => ('–', TextStyle::Warning),
        (Some(false), false) => ('·', TextStyle::Dim),
    };
    StyledSpan::new(format!("{mark:<width$}"), style).into_bold()
}

impl TableRenderer<'_> {
    /// The members to show: the lost ones, then the gained ones, then the others.
    fn list_entries<'a>(
        &self,
        row: &ComparisonRow,
        cells: &[&'a ComparisonCell],
    ) -> Vec<MatrixEntry<'a>> {
        let lists = cells.iter().filter(|cell| cell.is_list());
        let members = IndexSet::<&String>::from_iter(lists.flat_map(|cell| &cell.list_items));
        let to_member_set = |cell: &&'a ComparisonCell| {
            (cell.raw_value.is_some()).then(|| IndexSet::<&String>::from_iter(&cell.list_items))
        };
        let member_sets = Vec::from_iter(cells.iter().map(to_member_set));
        let is_versioned = row.machine_name.ends_with("_WITH_VERSION");
        let name_sets = Vec::from_iter(member_sets.iter().flatten().map(|set| {
            IndexSet::<&str>::from_iter(set.iter().filter_map(|member| strip_version(member)))
        }));
        let mut entries = Vec::new();
        for member in members {
            let sets = member_sets.iter();
            let presence = Vec::from_iter(sets.map(|set| Some(set.as_ref()?.contains(member))));
            let is_in_baseline = presence.iter().flatten().next() == Some(&true);
            let has_difference = presence.contains(&Some(!is_in_baseline));
            // The unversioned list already shows a member that was added or removed.
            let is_redundant = is_versioned
                && (name_sets.iter())
                    .any(|names| strip_version(member).is_none_or(|name| !names.contains(name)));
            if (self.view_options.shows_all_rows || (has_difference && !is_redundant))
                && self.matches_query(row, &[member])
            {
                entries.push(MatrixEntry {
                    member,
                    presence,
                    is_in_baseline,
                    has_difference,
                });
            }
        }
        // Two versions of one name stay adjacent.
        entries.sort_by_key(|entry| {
            (
                !entry.has_difference,
                !entry.is_in_baseline && !is_versioned,
                entry.member,
            )
        });
        entries
    }

    /// The entries continue in further blocks to the right, as far as the width allows.
    pub(super) fn render_matrix(
        &self,
        row: &ComparisonRow,
        cells: &[&ComparisonCell],
    ) -> Vec<StyledLine> {
        let entries = self.list_entries(row, cells);
        if entries.is_empty() {
            return Vec::new();
        }
        let labels = Vec::from_iter(
            self.visible_column_indices
                .iter()
                .map(|index| format_column_label(*index)),
        );
        let mark_width = labels.iter().map(String::len).max().unwrap_or(0) + 1;
        let fixed_width = MARKER_WIDTH + mark_width * labels.len();
        let names = entries
            .iter()
            .map(|entry| entry.member)
            .chain([row.display_label.as_str()]);
        let name_width = names.map(text::measure_width).max().unwrap_or(0);
        let name_width = name_width.min(self.total_width.saturating_sub(fixed_width));
        let max_block_count =
            (self.total_width + BLOCK_GAP) / (fixed_width + name_width + BLOCK_GAP);
        let line_count = entries.len().div_ceil(max_block_count.max(1));
        let line_count = line_count.max(MIN_BLOCK_HEIGHT).min(entries.len());
        let fit_name = |name| text::pad_to_width(&text::elide_middle(name, name_width), name_width);
        let heading = String::from_iter(labels.iter().map(|label| format!("{label:<mark_width$}")));

        let mut lines = vec![StyledLine::new(); line_count + 1];
        for (block_index, block) in entries.chunks(line_count).enumerate() {
            let (gap_width, title) = match block_index {
                0 => (0, row.display_label.as_str()),
                _ => (BLOCK_GAP, ""),
            };
            let indent = " ".repeat(gap_width + MARKER_WIDTH);
            lines[0].push(StyledSpan::new(
                indent + &heading + &fit_name(title),
                TextStyle::Strong,
            ));
            for (line, entry) in lines[1..].iter_mut().zip(block) {
                line.push(StyledSpan::new(" ".repeat(gap_width), TextStyle::Plain));
                line.push(render_difference_marker(entry.has_difference));
                let marks = entry.presence.iter();
                line.extend(marks.map(|mark| render_mark(*mark, entry.is_in_baseline, mark_width)));
                line.push(StyledSpan::new(fit_name(entry.member), TextStyle::Plain));
            }
        }
        lines
    }
}
