//! The linked cursors in one kernel's source and code.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use ratatui::layout::Rect;

use super::layout::{CodeRowKind, KernelLayout};
use super::summary::SummaryLink;
use crate::inspect::model::{ControlFlow, Evidence, SourceLine};
use crate::inspect::source_rows::SourceRows;
use crate::inspect::{Finding, Inspection};
use crate::tui::effect::Effect;
use crate::tui::keymap::Action;
use crate::tui::widgets::ScrollState;

/// A finding with hundreds of spills must not hide the next one. All its ranges are still marked.
const MAX_VISITED_RANGE_COUNT: usize = 3;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum CodePane {
    Source,
    #[default]
    Code,
    Summary,
}

pub const CODE_PANES: [CodePane; 3] = [CodePane::Source, CodePane::Code, CodePane::Summary];

#[derive(Default)]
pub struct PaneCursor {
    pub row_index: usize,
    pub scroll: ScrollState,
    /// Set by a jump, after which the cursor is drawn with context above it.
    pub should_recenter: Cell<bool>,
    /// Where the pane was last drawn.
    pub area: Cell<Rect>,
}

impl PaneCursor {
    fn jump_to_row(&mut self, row_index: usize) {
        self.row_index = row_index;
        self.should_recenter.set(true);
    }

    fn handle_action(&mut self, action: Action, row_count: usize) {
        let row_index = self.scroll.compute_target_row(self.row_index, action);
        self.row_index = row_index.min(row_count.saturating_sub(1));
        if !matches!(action, Action::Up | Action::Down | Action::Bottom) {
            self.scroll.handle_action(action);
        }
    }
}

#[derive(Default)]
pub struct ListingView {
    pub layout: Option<KernelLayout>,
    /// The kernel and the source line that the cursor was on before a save or a change of device.
    previous_position: Option<(String, Option<SourceLine>)>,
    pub findings: Vec<Finding>,
    /// The indices of the open finding, and of its range of instructions.
    pub evidence_position: Option<(usize, usize)>,
    pub focused_pane: CodePane,
    pub is_zoomed: bool,
    /// Indexed by [`CodePane`].
    pub cursors: [PaneCursor; 3],
    /// Of each row of the summary, as it was last drawn.
    pub summary_links: RefCell<Vec<Option<SummaryLink>>>,
    /// The kernel that a click has selected, until the view takes it.
    pub clicked_kernel_name: Option<String>,
    has_moved: bool,
}

impl ListingView {
    pub fn clear_kernel(&mut self) {
        let line = self.get_cursor_line().filter(|_| self.has_moved);
        if let Some(layout) = self.layout.take() {
            self.previous_position = Some((layout.get_kernel().name.clone(), line));
        }
    }

    /// Returns whether the layout has changed.
    pub fn show_kernel(
        &mut self,
        inspection: &Arc<Inspection>,
        kernel_name: &str,
        shows_intermediate: bool,
        create_source_rows: &dyn Fn() -> SourceRows,
    ) -> bool {
        let kernels = &inspection.kernels;
        let Some(kernel_index) = kernels.iter().position(|kernel| kernel.name == kernel_name)
        else {
            self.clear_kernel();
            return false;
        };
        let is_intermediate =
            shows_intermediate && kernels[kernel_index].intermediate_listing.is_some();
        let previous =
            (self.layout.as_ref()).filter(|old| Arc::ptr_eq(&old.inspection, inspection));
        let selection = (kernel_index, is_intermediate);
        if previous.is_some_and(|old| (old.kernel_index, old.is_intermediate) == selection) {
            return false;
        }
        let source_rows = previous.map(|old| old.source_rows.clone());
        let mut layout = KernelLayout {
            inspection: inspection.clone(),
            source_rows: source_rows.unwrap_or_else(|| Rc::new(create_source_rows())),
            kernel_index,
            is_intermediate,
            code_rows: Vec::new(),
            line_usages: HashMap::new(),
        };
        layout.build_rows();
        // When the line table arrives, the code is the same and its cursor stays.
        let is_same_code = self.layout.as_ref().is_some_and(|old| {
            let instructions = old.get_listing().instructions.iter();
            (instructions.map(|code| &code.text)).eq(layout
                .get_listing()
                .instructions
                .iter()
                .map(|code| &code.text))
        });
        let previous_instruction = self
            .get_cursor_instruction()
            .filter(|_| is_same_code && self.has_moved);
        self.clear_kernel();
        let position = self
            .previous_position
            .take()
            .filter(|(name, _)| name == kernel_name);
        let previous_line = position.and_then(|(_, line)| line);
        let hot_loop = layout.get_listing().hot_loop();
        let first_index = hot_loop.map_or(0, |code| code.instruction_range.start);
        self.layout = Some(layout);
        self.evidence_position = None;
        self.has_moved = previous_line.is_some() || previous_instruction.is_some();
        self.cursors[CodePane::Source as usize].row_index = 0;
        self.jump_to_instruction(previous_instruction.unwrap_or(first_index));
        if previous_instruction.is_none()
            && let Some(line) = previous_line
        {
            self.jump_to_line(line);
            self.link_code_cursor();
        }
        true
    }

    pub fn set_findings(&mut self, findings: Vec<Finding>) {
        if self.findings != findings {
            self.evidence_position = None;
        }
        self.findings = findings;
    }

    pub fn get_cursor_line(&self) -> Option<SourceLine> {
        let rows = &self.layout.as_ref()?.source_rows.0;
        Some(
            rows.get(self.cursors[CodePane::Source as usize].row_index)?
                .line,
        )
    }

    fn get_cursor_instruction(&self) -> Option<usize> {
        let rows = &self.layout.as_ref()?.code_rows;
        Some(rows.get(self.cursors[CodePane::Code as usize].row_index)?.0)
    }

    pub fn get_open_evidence(&self) -> Option<&Evidence> {
        Some(&self.findings.get(self.evidence_position?.0)?.evidence)
    }

    fn jump_to_line(&mut self, line: SourceLine) -> Option<()> {
        let row_index = self.layout.as_ref()?.source_rows.find_row_index(line)?;
        self.cursors[CodePane::Source as usize].jump_to_row(row_index);
        Some(())
    }

    fn move_code_cursor(&mut self, instruction_index: usize) -> Option<()> {
        let rows = &self.layout.as_ref()?.code_rows;
        let row_index =
            rows.partition_point(|row| *row < (instruction_index, CodeRowKind::Instruction));
        self.cursors[CodePane::Code as usize].jump_to_row(row_index);
        Some(())
    }

    /// Moves both cursors. Code without a line takes that of the next instruction with one.
    fn jump_to_instruction(&mut self, index: usize) -> Option<()> {
        self.move_code_cursor(index);
        let mut instructions = self
            .layout
            .as_ref()?
            .get_listing()
            .instructions
            .iter()
            .skip(index);
        self.jump_to_line(instructions.find_map(|instruction| instruction.source_line)?)
    }

    /// Moves the code cursor to the source line's first instruction, preferably in the hot loop.
    fn link_code_cursor(&mut self) -> Option<()> {
        let (layout, line) = (self.layout.as_ref()?, self.get_cursor_line()?);
        layout.line_usages.get(&line)?;
        let listing = layout.get_listing();
        let hot_range = listing
            .hot_loop()
            .map_or_default(|code| code.instruction_range.clone());
        let mut indices = hot_range.chain(0..listing.instructions.len());
        self.move_code_cursor(indices.find(|index| layout.is_linked(*index, line))?)
    }

    fn open_evidence(&mut self, finding_index: usize, range_index: usize) -> Option<()> {
        let evidence = self.findings.get(finding_index)?.evidence.clone();
        self.evidence_position = Some((finding_index, range_index));
        // Evidence refers to the final listing.
        let range = evidence.instruction_ranges.get(range_index);
        if let Some(range) = range
            && !self.layout.as_ref()?.is_intermediate
        {
            self.jump_to_instruction(range.start);
            if range_index == 0 {
                self.jump_to_line(*evidence.source_lines.first()?);
            }
            return Some(());
        }
        self.jump_to_line(*evidence.source_lines.first()?);
        self.link_code_cursor()
    }

    /// In the source, moves to the line's next block of code. In the code, follows a branch.
    fn follow_cursor(&mut self) -> Option<()> {
        let (layout, index) = (self.layout.as_ref()?, self.get_cursor_instruction()?);
        let instructions = &layout.get_listing().instructions;
        if self.focused_pane == CodePane::Code {
            return match instructions[index].control_flow {
                ControlFlow::Jump(target) | ControlFlow::ConditionalJump(target) => {
                    self.jump_to_instruction(target as usize)
                }
                _ => None,
            };
        }
        let line = self.get_cursor_line()?;
        let is_linked = |index: &usize| layout.is_linked(*index, line);
        let indices = (index..instructions.len()).chain(0..index);
        self.move_code_cursor(indices.skip_while(is_linked).find(is_linked)?)
    }

    /// Moves to the hot loop, or from the start of a loop to the next one.
    fn jump_to_next_loop(&mut self) -> Option<()> {
        let (listing, index) = (
            self.layout.as_ref()?.get_listing(),
            self.get_cursor_instruction()?,
        );
        let mut starts = listing
            .loops
            .iter()
            .map(|code| code.instruction_range.start);
        let first_start = starts.clone().next()?;
        self.jump_to_instruction(match listing.hot_loop() {
            Some(hot_loop) if !starts.clone().any(|start| start == index) => {
                hot_loop.instruction_range.start
            }
            _ => starts.find(|start| *start > index).unwrap_or(first_start),
        })
    }

    pub fn handle_action(&mut self, action: Action) -> Option<Effect> {
        let layout = self.layout.as_ref()?;
        let pane_index = self.focused_pane as usize;
        match action {
            Action::Left => self.focused_pane = CODE_PANES[(pane_index + 2) % 3],
            Action::Right => self.focused_pane = CODE_PANES[(pane_index + 1) % 3],
            Action::Zoom | Action::Back => self.is_zoomed = !self.is_zoomed,
            Action::Edit => {
                let line = self.get_cursor_line()?;
                let path = &layout.inspection.file_names[line.file_index as usize];
                return Some(Effect::OpenEditor(path.into(), line.line.max(1)));
            }
            Action::Copy => {
                let rows =
                    (0..layout.code_rows.len()).map(|index| self.format_code_row(layout, index));
                return Some(Effect::CopyText(crate::styled::join_plain_lines(
                    &Vec::from_iter(rows),
                )));
            }
            Action::Filter if self.findings.is_empty() => {
                return Some(Effect::ShowNotice("This kernel has no finding.".into()));
            }
            _ => {
                self.has_moved = true;
                self.move_cursor(action);
            }
        }
        None
    }

    fn move_cursor(&mut self, action: Action) -> Option<()> {
        if let Action::Click(position) = action {
            let is_clicked =
                |pane: &CodePane| self.cursors[*pane as usize].area.get().contains(position);
            self.focused_pane = CODE_PANES.into_iter().find(is_clicked)?;
        }
        let layout = self.layout.as_ref()?;
        let cursor = &mut self.cursors[self.focused_pane as usize];
        match (action, self.focused_pane) {
            (Action::Filter, _) | (Action::Open, CodePane::Summary) => {
                let range_count = self
                    .get_open_evidence()
                    .map_or(0, |open| open.instruction_ranges.len());
                match self.evidence_position {
                    Some((finding_index, range_index))
                        if range_index + 1 < range_count.min(MAX_VISITED_RANGE_COUNT) =>
                    {
                        self.open_evidence(finding_index, range_index + 1)
                    }
                    Some((index, _)) => self.open_evidence((index + 1) % self.findings.len(), 0),
                    None => self.open_evidence(0, 0),
                }
            }
            (Action::Log, _) => self.jump_to_next_loop(),
            (Action::Open, _) => self.follow_cursor(),
            (Action::Click(_), CodePane::Summary) => {
                let row_index = cursor.scroll.compute_target_row(usize::MAX, action);
                match (*self.summary_links.get_mut().get(row_index)?)? {
                    SummaryLink::Finding(index) => self.open_evidence(index, 0),
                    SummaryLink::Loop(index) => {
                        let code_loop = layout.get_listing().loops.get(index)?;
                        self.jump_to_instruction(code_loop.instruction_range.start)
                    }
                    SummaryLink::Kernel(index) => {
                        let kernel = layout.inspection.kernels.get(index)?;
                        self.clicked_kernel_name = Some(kernel.name.clone());
                        None
                    }
                }
            }
            (_, CodePane::Summary) => {
                cursor.scroll.handle_action(action);
                None
            }
            (_, CodePane::Source) => {
                cursor.handle_action(action, layout.source_rows.0.len());
                self.link_code_cursor()
            }
            (_, CodePane::Code) => {
                cursor.handle_action(action, layout.code_rows.len());
                let instruction =
                    &layout.get_listing().instructions[self.get_cursor_instruction()?];
                self.jump_to_line(instruction.source_line?)
            }
        }
    }
}
