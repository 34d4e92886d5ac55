//! Benchmark results as text.

use crate::bench::report::{self, PAGE_BAR_WIDTH, RowLayout};
use crate::bench::state::BenchSection;
use crate::cli::output::{ACCENT, BOLD, DIM, OutputBuffer, PLAIN};
use crate::cli::styled::write_styled_lines;
use crate::devices::Device;
use crate::text;

const ROW_INDENT: &str = "    ";

pub fn format_progress_bar(fraction: f64) -> String {
    text::pad_to_width(&text::render_bar(fraction, PAGE_BAR_WIDTH), PAGE_BAR_WIDTH)
}

pub fn format_section(
    section: &BenchSection,
    devices: &[Device],
    includes_variants: bool,
) -> OutputBuffer {
    let mut page = OutputBuffer::default();
    let separator = if section.title.is_empty() { "" } else { ": " };
    page.write_line([
        (section.kind.name(), BOLD),
        (separator, BOLD),
        (&section.title, BOLD),
    ]);
    for device in devices {
        let scale_label = section.compute_bar_scale(device.key).format_label();
        let notes = section
            .format_legend(device.key)
            .into_iter()
            .chain(scale_label);
        let legend = Vec::from_iter(notes).join("; ");
        page.write_line([
            ("  ", PLAIN),
            (&*device.id, ACCENT.bold()),
            ("  ", PLAIN),
            (&legend, DIM),
        ]);
        let rows = report::format_rows(section, device.key, RowLayout::Page, includes_variants);
        write_styled_lines(
            &mut page,
            ROW_INDENT,
            rows.into_iter().flat_map(|row| row.lines),
        );
    }
    page.write_blank_line();
    page
}
