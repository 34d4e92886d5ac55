//! The code view: a kernel's machine code beside its source, or beside other code in a diff.

mod actions;
mod diff;
mod draw;
mod hints;
mod layout;
mod listing;
mod panes;
mod summary;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use crate::app::AppState;
use crate::inspect::diff::{DiffSide, KernelDiff, ProgramDiff};
use crate::inspect::job::InspectionSubject;
use crate::inspect::selection::{CodeOrigin, CodeRequest, CodeSelection, CodeTarget};
use crate::inspect::source_rows::SourceRows;
use crate::inspect::state::InspectionEntry;
use crate::inspect::{Finding, Inspection, KernelCode};
use crate::runtime::JobId;
use diff::DiffView;
use listing::ListingView;

/// More would displace the selected target from the cache of inspections.
const MAX_PEER_COUNT: usize = 16;

/// What the selected target is compared with.
#[derive(Clone, Copy, PartialEq)]
enum DiffBaseline {
    SameTarget,
    /// The index of another target.
    Target(usize),
}

pub struct CodeView {
    origin: CodeOrigin,
    /// Of the origin, when `targets` were listed.
    revision: Option<(u64, usize)>,
    targets: Vec<CodeTarget>,
    target_index: usize,
    diff_baseline: Option<DiffBaseline>,
    /// Whether leaving the diff closes the view.
    was_opened_as_diff: bool,
    /// The entries of the baseline and of the target. `None` after the selection has changed.
    entry_ids: Option<[Option<JobId>; 2]>,
    /// The other targets' entries, which findings compare with.
    peer_ids: Option<Vec<JobId>>,
    /// Kept while a save or another device lacks that kernel.
    kernel_name: Option<String>,
    shows_intermediate: bool,
    /// Changes when a peer or a timing arrives, after which the findings are drawn again.
    findings_revision: Option<(usize, bool)>,
    listing_view: ListingView,
    diff_view: DiffView,
}

impl CodeView {
    pub fn new(selection: CodeSelection) -> Self {
        Self {
            origin: selection.origin,
            revision: None,
            targets: Vec::new(),
            target_index: selection.target_index,
            diff_baseline: selection.shows_diff.then_some(DiffBaseline::SameTarget),
            was_opened_as_diff: selection.shows_diff,
            entry_ids: None,
            peer_ids: None,
            kernel_name: selection.kernel_name,
            shows_intermediate: false,
            findings_revision: None,
            listing_view: ListingView::default(),
            diff_view: DiffView::default(),
        }
    }

    fn get_request(&self) -> Option<&CodeRequest> {
        Some(&self.targets.get(self.target_index)?.request)
    }

    /// `None` unless a diff is displayed.
    fn get_baseline_request(&self) -> Option<&CodeRequest> {
        match self.diff_baseline? {
            DiffBaseline::SameTarget => self.targets.get(self.target_index)?.baseline.as_ref(),
            DiffBaseline::Target(index) => Some(&self.targets.get(index)?.request),
        }
    }

    fn get_entries<'a>(&self, app_state: &'a AppState) -> [Option<&'a InspectionEntry>; 2] {
        let ids = self.entry_ids.unwrap_or_default();
        ids.map(|id| app_state.inspections().get_entry(id?))
    }

    fn list_entry_ids(&self) -> Vec<JobId> {
        let selected_ids = self.entry_ids.iter().flatten().flatten();
        selected_ids
            .chain(self.peer_ids.iter().flatten())
            .copied()
            .collect()
    }

    /// Cancels the inspections that are still running.
    pub fn close(self, app_state: &mut AppState) {
        for id in self.list_entry_ids() {
            app_state.inspections_mut().cancel_inspection(id);
        }
    }

    /// Requests what is selected, and lays out what has arrived. Called after every input and
    /// event, so that drawing only reads.
    pub fn refresh(&mut self, app_state: &mut AppState) {
        if let Some(name) = self.listing_view.clicked_kernel_name.take() {
            self.kernel_name = Some(name);
        }
        let sources = app_state.get_target_sources();
        let revision = Some(sources.get_revision(&self.origin));
        if self.revision != revision {
            self.revision = revision;
            self.targets = sources.list_targets(&self.origin);
            self.request_selection(app_state);
        }
        let [baseline, current] = self.get_entries(app_state);
        let is_finished = [baseline, current]
            .iter()
            .flatten()
            .all(|entry| !entry.is_running());
        // The other compilers would delay the selected one.
        if is_finished && self.peer_ids.is_none() && !self.was_opened_as_diff {
            let requests = self
                .targets
                .iter()
                .take(MAX_PEER_COUNT)
                .map(|target| &target.request);
            let ids = requests.filter_map(|request| request_entry(request, None, app_state));
            self.peer_ids = Some(ids.collect());
        }
        self.update_layout(app_state);
    }

    /// Requests the selected target and its baseline, and cancels every other inspection.
    fn request_selection(&mut self, app_state: &mut AppState) {
        if !self.targets.is_empty() {
            self.target_index %= self.targets.len();
        }
        let previous_ids = self.list_entry_ids();
        let requests = [self.get_baseline_request(), self.get_request()];
        let preview_kernel_name =
            (self.get_request())
                .filter(|_| requests[0].is_none())
                .map(|request| {
                    self.iter_preferred_names(request)
                        .next()
                        .unwrap_or_default()
                        .to_owned()
                });
        let ids =
            requests.map(|request| request_entry(request?, preview_kernel_name.clone(), app_state));
        for id in previous_ids
            .into_iter()
            .filter(|id| !ids.contains(&Some(*id)))
        {
            app_state.inspections_mut().cancel_inspection(id);
        }
        self.entry_ids = Some(ids);
        self.peer_ids = None;
        self.findings_revision = None;
        self.diff_view.kernel_diff = None;
    }

    fn update_layout(&mut self, app_state: &AppState) {
        let entries = self.get_entries(app_state);
        let inspections = entries.map(|entry| self.find_displayed_inspection(entry?));
        let (Some(request), Some(inspection)) = (self.get_request().cloned(), inspections[1])
        else {
            self.listing_view.clear_kernel();
            return;
        };
        let sources = app_state.get_target_sources();
        let roofline = sources.find_roofline(&self.origin, request.device_key);
        let list_findings = |side_index: usize, kernel: &KernelCode| -> Vec<Finding> {
            let roofline = roofline.filter(|_| side_index == 1).unwrap_or_default();
            entries[side_index].map_or_default(|entry| {
                (app_state.inspections()).list_findings(entry, kernel, roofline, sources.inventory)
            })
        };
        let entry_ids = self.list_entry_ids().into_iter();
        let finished_entries = entry_ids
            .filter_map(|id| app_state.inspections().get_entry(id))
            .filter(|entry| !entry.is_running());
        let findings_revision = Some((finished_entries.count(), roofline.is_some()));
        let mut are_findings_stale =
            std::mem::replace(&mut self.findings_revision, findings_revision) != findings_revision;

        if let Some(baseline_request) = self.get_baseline_request() {
            let Some(baseline) = inspections[0] else {
                return;
            };
            let sides = [(baseline_request, baseline), (&request, inspection)];
            let previous = self.diff_view.kernel_diff.as_ref();
            let is_current = |program: &&Arc<ProgramDiff>| {
                (program.sides.iter().zip(sides))
                    .all(|(side, new)| Arc::ptr_eq(&side.inspection, new.1))
            };
            let current_program = previous
                .map(|diff| &diff.program)
                .filter(is_current)
                .cloned();
            are_findings_stale |= current_program.is_none();
            let program = current_program.unwrap_or_else(|| {
                ProgramDiff::new(sides.map(|(request, inspection)| {
                    DiffSide::new(&request.label, request.subject.source(), inspection)
                }))
            });
            let name = self.select_kernel_name(&program.list_kernel_names(), &request);
            if are_findings_stale || previous.is_none_or(|diff| diff.kernel_name != name) {
                (self.diff_view).set_diff(KernelDiff::new(&program, &name, &list_findings));
            }
            return;
        }

        let name = self.select_kernel_name(&list_kernel_names(inspection), &request);
        let view = &mut self.listing_view;
        let create_rows = || SourceRows::new(request.subject.source(), inspection);
        are_findings_stale |=
            view.show_kernel(inspection, &name, self.shows_intermediate, &create_rows);
        if are_findings_stale {
            let kernel = inspection.find_kernel(&name);
            view.set_findings(kernel.map_or_default(|kernel| list_findings(1, kernel)));
        }
    }

    /// A diff needs the complete inspections of both sides.
    fn find_displayed_inspection<'a>(
        &self,
        entry: &'a InspectionEntry,
    ) -> Option<&'a Arc<Inspection>> {
        let preview = entry
            .preview
            .as_ref()
            .filter(|_| self.get_baseline_request().is_none());
        entry.inspection.as_ref().or(preview)
    }

    /// The selected kernel, and then the first that the subject launches.
    fn iter_preferred_names<'a>(
        &'a self,
        request: &'a CodeRequest,
    ) -> impl Iterator<Item = &'a str> {
        let launched_name = match &request.subject {
            InspectionSubject::Launch(plan) => {
                plan.program.steps.first().map(|step| &step.kernel_name)
            }
            InspectionSubject::Source(_) => None,
        };
        self.kernel_name
            .iter()
            .chain(launched_name)
            .map(String::as_str)
    }

    fn select_kernel_name(&self, names: &[&str], request: &CodeRequest) -> String {
        let name = self
            .iter_preferred_names(request)
            .find(|name| names.contains(name));
        name.or(names.first().copied()).unwrap_or_default().into()
    }

    /// The kernels that can be selected, and the index of the displayed one.
    fn list_kernels(&self) -> Option<(Vec<&str>, usize)> {
        let (names, visible_name) = if self.get_baseline_request().is_some() {
            let diff = self.diff_view.kernel_diff.as_ref()?;
            (diff.program.list_kernel_names(), &diff.kernel_name)
        } else {
            let layout = self.listing_view.layout.as_ref()?;
            (
                list_kernel_names(&layout.inspection),
                &layout.get_kernel().name,
            )
        };
        let index = names.iter().position(|name| name == visible_name)?;
        Some((names, index))
    }
}

fn list_kernel_names(inspection: &Inspection) -> Vec<&str> {
    inspection
        .kernels
        .iter()
        .map(|kernel| kernel.name.as_str())
        .collect()
}

fn request_entry(
    request: &CodeRequest,
    preview_kernel_name: Option<String>,
    app_state: &mut AppState,
) -> Option<JobId> {
    (app_state.inspections_mut()).request_inspection(
        request.device_key,
        request.subject.clone(),
        preview_kernel_name,
    )
}
