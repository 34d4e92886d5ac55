//! Prints inspections: summaries, findings, and code beside its source.

use super::{DeviceResult, InspectArguments};
use crate::cli::output::{BOLD, DIM, OutputBuffer};
use crate::cli::profile::page::{format_device_label, write_diagnostics};
use crate::cli::styled::write_styled_lines;
use crate::inspect::model::SourceLine;
use crate::inspect::{Finding, Inspection, Listing, report};
use crate::styled::{StyledLine, StyledSpan, TextLayout, TextStyle};
use crate::text;

const SOURCE_WIDTH: usize = 44;
/// One for each finding.
const EVIDENCE_MARKS: [&str; 2] = ["1", "2"];

pub fn render_results(arguments: &InspectArguments, results: &[DeviceResult]) -> OutputBuffer {
    let mut page = OutputBuffer::default();
    page.write_line([(&*arguments.file.display().to_string(), BOLD)]);
    let should_print_code =
        arguments.code || results.iter().all(|result| result.kernels.len() <= 1);
    for result in results {
        let source = result.entry.subject.source();
        let outcome = result.outcome();
        let status = match result.entry.failure() {
            Some(failure) => format!("{outcome}: {failure}"),
            None => text::format_count(result.kernels.len(), "kernel"),
        };
        let status = StyledSpan::new(
            format!("{} {status}", outcome.symbol()),
            TextStyle::from_outcome(outcome),
        );
        write_styled_lines(
            &mut page,
            "  ",
            [vec![format_device_label(result.device_id), status]],
        );
        let Some(inspection) = &result.entry.inspection else {
            write_diagnostics(
                &mut page,
                &result.entry.compiler_output.diagnostics,
                &source.format_name(),
            );
            continue;
        };
        write_styled_lines(
            &mut page,
            "    ",
            report::format_notes(inspection, TextLayout::UNBOUNDED),
        );
        let file_lines = Vec::from_iter(
            source
                .iter_files()
                .map(|(_, text)| Vec::from_iter(text.lines())),
        );
        for (kernel, findings) in &result.kernels {
            page.write_lines("    ", &kernel.name, &BOLD);
            for (finding, mark) in findings.iter().zip(EVIDENCE_MARKS) {
                write_styled_lines(
                    &mut page,
                    &format!("      {mark}. "),
                    report::format_finding(finding, TextLayout::UNBOUNDED),
                );
            }
            write_styled_lines(
                &mut page,
                "      ",
                report::format_summary(kernel, inspection, TextLayout::UNBOUNDED),
            );
            if should_print_code {
                let (listing, findings) = match kernel
                    .intermediate_listing
                    .as_ref()
                    .filter(|_| arguments.ptx)
                {
                    Some(listing) => (listing, &[][..]),
                    None => (&kernel.listing, &findings[..]),
                };
                let printer = CodePrinter {
                    listing,
                    inspection,
                    file_lines: &file_lines,
                };
                write_styled_lines(&mut page, "      ", printer.format_line_counts());
                write_styled_lines(&mut page, "      ", printer.format_code(findings));
                page.write_blank_line();
            }
        }
    }
    if !should_print_code {
        page.write_lines(
            "",
            "--kernel NAME prints a kernel's code, and --code that of every kernel.",
            &DIM,
        );
    }
    page
}

struct CodePrinter<'a> {
    listing: &'a Listing,
    inspection: &'a Inspection,
    /// The lines of each file.
    file_lines: &'a [Vec<&'a str>],
}

impl CodePrinter<'_> {
    fn format_location(&self, line: SourceLine) -> String {
        match line.file_index {
            0 => line.line.to_string(),
            _ => report::format_source_line(line, self.inspection),
        }
    }

    fn get_source_text(&self, line: SourceLine) -> String {
        let text = self
            .file_lines
            .get(line.file_index as usize)
            .and_then(|lines| lines.get(line.line as usize - 1));
        text.map_or_default(|text| text::escape_controls(text.trim()).into())
    }

    fn measure_location_width(&self) -> usize {
        let lines = self.listing.count_instructions_by_line().into_keys();
        lines
            .map(|line| text::measure_width(&self.format_location(line)))
            .fold("line".len(), usize::max)
    }

    fn format_line_counts(&self) -> Vec<StyledLine> {
        let width = self.measure_location_width();
        let mut lines = Vec::from_iter(self.listing.count_instructions_by_line().into_iter().map(
            |(line, count)| {
                vec![
                    StyledSpan::new(
                        format!("{:>width$}  ", self.format_location(line)),
                        TextStyle::Dim,
                    ),
                    StyledSpan::new(
                        format!("{count:>12}  {}", self.get_source_text(line)),
                        TextStyle::Plain,
                    ),
                ]
            },
        ));
        if !lines.is_empty() {
            let header = StyledSpan::new(
                format!("{:>width$}  instructions  source", "line"),
                TextStyle::TableHeader,
            );
            lines.splice(..0, [Vec::new(), vec![header]]);
        }
        lines
    }

    /// The source is printed where the line changes. A mark gives the finding that an instruction
    /// is evidence for.
    fn format_code(&self, findings: &[Finding]) -> Vec<StyledLine> {
        let listing = self.listing;
        let mut marks = vec![" "; listing.instructions.len()];
        for (finding, mark) in findings.iter().zip(EVIDENCE_MARKS).rev() {
            for range in &finding.evidence.instruction_ranges {
                marks[range.clone()].fill(mark);
            }
        }
        let location_width = self.measure_location_width();
        let source_width = if listing.has_source_lines() {
            SOURCE_WIDTH
        } else {
            0
        };
        let mut labels = listing.labels.iter().peekable();
        let mut previous_line = None;
        let mut lines = vec![Vec::new()];
        for (index, instruction) in listing.instructions.iter().enumerate() {
            let mut target_name = "";
            while let Some(label) = labels.next_if(|label| label.instruction_index == index) {
                match label.is_function {
                    true => lines.push(vec![StyledSpan::new(
                        format!("{}:", label.name),
                        TextStyle::Strong,
                    )]),
                    false => target_name = &label.name,
                }
            }
            let line = instruction.source_line;
            let location = line.map_or_default(|line| self.format_location(line));
            let source_text = line
                .filter(|_| line != previous_line)
                .map_or_default(|line| self.get_source_text(line));
            previous_line = line.or(previous_line);
            lines.push(vec![
                StyledSpan::new(format!("{location:>location_width$} "), TextStyle::Dim),
                StyledSpan::new(
                    text::fit_to_width(&source_text, source_width),
                    TextStyle::Plain,
                ),
                StyledSpan::new(format!(" {target_name:>6} "), TextStyle::Dim),
                report::format_loop_gutter(listing, index),
                StyledSpan::new(format!("{} ", marks[index]), TextStyle::Warning),
                report::format_instruction(instruction),
            ]);
        }
        lines
    }
}
