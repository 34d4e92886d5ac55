//! The findings in the machine code of the current version on the selected device.

use std::path::Path;
use std::sync::Arc;

use indexmap::IndexSet;

use crate::app::AppState;
use crate::devices::DeviceKey;
use crate::inspect::job::InspectionSubject;
use crate::inspect::model::Roofline;
use crate::inspect::state::InspectionEntry;
use crate::inspect::{Finding, Inspection, KernelCode, report};
use crate::profile::watched_spec::SpecVersion;
use crate::runtime::JobId;
use crate::styled::{StyledLine, StyledSpan, TextLayout, TextStyle};

#[derive(Default)]
pub struct CodeAnalysis {
    target: Option<(Arc<SpecVersion>, DeviceKey)>,
    entry_id: Option<JobId>,
    /// What `findings` were computed from.
    pub inspection: Option<Arc<Inspection>>,
    roofline: Roofline,
    pub findings: Vec<Finding>,
}

impl CodeAnalysis {
    fn get_entry<'a>(&self, app_state: &'a AppState) -> Option<&'a InspectionEntry> {
        app_state.inspections().get_entry(self.entry_id?)
    }

    /// Inspects a version once it has passed on `device_key`, and while nothing is being measured.
    pub fn refresh(&mut self, app_state: &mut AppState, path: &Path, device_key: DeviceKey) {
        let profile = &app_state.profiles().specs[path];
        let version = profile.current_version.clone().ok();
        let has_passed = matches!(profile.get_measurement(device_key), Some(Ok(_)));
        let roofline = Roofline::from_profile(app_state.profiles(), profile, device_key);
        let is_current = (self.target.as_ref())
            .is_some_and(|(version, key)| profile.is_current(version) && *key == device_key);
        let is_measuring = app_state.profiles().is_busy() || app_state.tunings().is_busy();
        if let Some(entry_id) = self.entry_id
            && (is_measuring || !is_current)
        {
            app_state.inspections_mut().cancel_inspection(entry_id);
        }
        if !is_current {
            *self = Self::default();
            self.target = version.clone().map(|version| (version, device_key));
        }
        if let Some(version) = version
            && has_passed
            && !is_measuring
            && self.get_entry(app_state).is_none()
        {
            let subject = InspectionSubject::Launch(Arc::new(version.plan.clone()));
            self.entry_id =
                (app_state.inspections_mut()).request_inspection(device_key, subject, None);
        }
        let Some(entry) = self.get_entry(app_state) else {
            return;
        };
        let [old, new] = [&self.inspection, &entry.inspection]
            .map(|inspection| inspection.as_ref().map(Arc::as_ptr));
        if old == new && roofline == self.roofline {
            return;
        }
        self.inspection.clone_from(&entry.inspection);
        self.roofline = roofline;
        let list_findings = |kernel| {
            (app_state.inspections()).list_findings(entry, kernel, roofline, app_state.inventory())
        };
        self.findings = self
            .list_kernels()
            .into_iter()
            .flat_map(list_findings)
            .collect();
    }

    /// The kernels that the version launches.
    fn list_kernels(&self) -> Vec<&KernelCode> {
        let (Some((version, _)), Some(inspection)) = (&self.target, &self.inspection) else {
            return Vec::new();
        };
        let names = (version.plan.program.steps.iter()).map(|step| step.kernel_name.as_str());
        let names = IndexSet::<&str>::from_iter(names).into_iter();
        names
            .filter_map(|name| inspection.find_kernel(name))
            .collect()
    }

    /// Why there are no findings, or that more may follow.
    pub fn describe_status(&self, app_state: &AppState) -> Option<String> {
        let entry = self.get_entry(app_state)?;
        match entry.failure() {
            _ if entry.is_running() => Some("inspecting the machine code…".into()),
            Some(failure) => Some(format!("machine code not inspected: {failure}")),
            None => (self.findings.is_empty()).then(|| "no findings in the machine code".into()),
        }
    }

    /// The instruction counts and the resource usage of each kernel.
    pub fn format_summary(&self, layout: TextLayout) -> Vec<StyledLine> {
        let Some(inspection) = &self.inspection else {
            return Vec::new();
        };
        let mut lines = Vec::new();
        for kernel in self.list_kernels() {
            let heading = format!("machine code of {}", kernel.name);
            lines.push(vec![StyledSpan::new(heading, TextStyle::Heading)]);
            lines.extend(report::format_summary(kernel, inspection, layout));
        }
        lines
    }
}
