//! The column widths and headings of the matrix of files and devices.

use std::ops::Range;

use super::VisibleFile;
use crate::text;

const MIN_NAME_WIDTH: usize = 12;
/// A file name up to this width takes precedence over further columns.
const MAX_RESERVED_NAME_WIDTH: usize = 28;
const MAX_NAME_WIDTH: usize = 60;
const MAX_HEADING_WIDTH: usize = 32;
const MIN_MESSAGE_WIDTH: usize = 24;

struct ColumnFormat {
    has_split_heading: bool,
    min_cell_width: usize,
    gap_width: usize,
}

/// From widest to narrowest. 11 columns fit "! timed out", and 9 fit "✓ 51.2 ms".
const COLUMN_FORMATS: [ColumnFormat; 3] = [
    ColumnFormat {
        has_split_heading: false,
        min_cell_width: 11,
        gap_width: 2,
    },
    ColumnFormat {
        has_split_heading: true,
        min_cell_width: 11,
        gap_width: 1,
    },
    ColumnFormat {
        has_split_heading: true,
        min_cell_width: 9,
        gap_width: 1,
    },
];

pub struct MatrixColumn {
    pub heading_lines: Vec<String>,
    /// Includes the gap after the column.
    pub width: usize,
}

impl ColumnFormat {
    /// A split heading has the options below the device id, or else the version below the family.
    fn create_column(&self, title: &str) -> MatrixColumn {
        let split_offset = title.find(' ').or(title.find(['-', ':']));
        let parts = match split_offset.filter(|_| self.has_split_heading) {
            Some(offset) => vec![title[..=offset].trim_end(), &title[offset + 1..]],
            None => vec![title],
        };
        let shorten_part = |part| match self.has_split_heading {
            true => text::elide_middle(part, MAX_HEADING_WIDTH),
            false => part.to_owned(),
        };
        let heading_lines = Vec::from_iter(parts.into_iter().map(shorten_part));
        let heading_widths = heading_lines.iter().map(|line| text::measure_width(line));
        MatrixColumn {
            width: heading_widths.fold(self.min_cell_width, usize::max) + self.gap_width,
            heading_lines,
        }
    }
}

fn sum_widths(columns: &[MatrixColumn]) -> usize {
    columns.iter().map(|column| column.width).sum()
}

/// The widths of the first column for whole file names, and for whole paths. Byte lengths are an
/// upper bound for both, and cheap for thousands of files.
fn measure_name_widths(files: &[VisibleFile]) -> (usize, usize) {
    let (mut name_width, mut path_width) = (MIN_NAME_WIDTH, MIN_NAME_WIDTH);
    for (path, _) in files {
        name_width = name_width.max(path.file_name().unwrap_or_default().len() + 1);
        path_width = path_width.max(path.as_os_str().len() + 2);
    }
    (
        name_width.min(MAX_RESERVED_NAME_WIDTH),
        path_width.min(MAX_NAME_WIDTH),
    )
}

pub struct MatrixLayout {
    /// Includes the gap after the name.
    pub name_width: usize,
    pub columns: Vec<MatrixColumn>,
    /// The indices of the columns that fit, which include the focused one.
    pub visible_range: Range<usize>,
    /// The width of the last column, which has a file's first failure. 0 if it does not fit.
    pub message_width: usize,
}

impl MatrixLayout {
    /// The inner width at which no path and no heading is shortened.
    pub fn measure_full_width(files: &[VisibleFile], titles: &[String]) -> usize {
        let column_widths = titles
            .iter()
            .map(|title| COLUMN_FORMATS[0].create_column(title).width);
        measure_name_widths(files).1 + column_widths.sum::<usize>()
    }

    pub fn new(files: &[VisibleFile], titles: &[String], focus_index: usize, width: usize) -> Self {
        let (min_name_width, max_name_width) = measure_name_widths(files);
        let available_width = width.saturating_sub(min_name_width);
        let mut columns = Vec::new();
        for format in &COLUMN_FORMATS {
            columns = titles
                .iter()
                .map(|title| format.create_column(title))
                .collect();
            if sum_widths(&columns) <= available_width {
                break;
            }
        }
        let is_fitting = |range: Range<usize>| sum_widths(&columns[range]) <= available_width;
        let start = (0..focus_index)
            .find(|start| is_fitting(*start..focus_index + 1))
            .unwrap_or(focus_index);
        let end = (focus_index + 1..=columns.len())
            .rfind(|end| is_fitting(start..*end))
            .unwrap_or(focus_index + 1);
        let remaining_width = width.saturating_sub(sum_widths(&columns[start..end]));
        let name_width = remaining_width.min(max_name_width);
        Self {
            name_width,
            columns,
            visible_range: start..end,
            message_width: Some(remaining_width - name_width)
                .filter(|width| *width >= MIN_MESSAGE_WIDTH)
                .unwrap_or(0),
        }
    }

    pub fn get_header_height(&self) -> usize {
        let heights = self.columns.iter().map(|column| column.heading_lines.len());
        heights.max().unwrap_or(1)
    }
}
