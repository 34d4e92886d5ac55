//! What a code view or a diff shows: a list of subjects on devices, each with its baseline.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::job::InspectionSubject;
use super::model::Roofline;
use crate::build::state::BuildState;
use crate::devices::{DeviceKey, Inventory};
use crate::profile::state::Profiles;
use crate::profile::watched_spec::SpecVersion;

#[derive(Clone)]
pub struct CodeRequest {
    /// Such as "k.yaml #3 on pocl-7.1/cpu".
    pub label: String,
    pub device_key: DeviceKey,
    pub subject: InspectionSubject,
}

impl CodeRequest {
    pub fn has_same_code(&self, other: &Self) -> bool {
        self.device_key == other.device_key && self.subject == other.subject
    }
}

#[derive(Clone)]
pub struct CodeTarget {
    pub request: CodeRequest,
    /// The previous save, or the configuration or driver that it was timed against.
    pub baseline: Option<CodeRequest>,
}

#[derive(Clone)]
pub enum CodeOrigin {
    /// A watched file in each column of Builds. It follows the saves.
    Build(PathBuf),
    /// A watched spec on each device that may run it. It follows the saves.
    Profile(PathBuf),
    Fixed(Vec<CodeTarget>),
}

/// The initial state of a code view.
pub struct CodeSelection {
    pub origin: CodeOrigin,
    pub target_index: usize,
    pub kernel_name: Option<String>,
    /// Whether the target is compared with its baseline.
    pub shows_diff: bool,
}

impl CodeSelection {
    pub fn new(origin: CodeOrigin, target_index: usize) -> Self {
        Self {
            origin,
            target_index,
            kernel_name: None,
            shows_diff: false,
        }
    }
}

/// The features from which an origin's targets are read.
#[derive(Clone, Copy)]
pub struct TargetSources<'a> {
    pub inventory: &'a Inventory,
    pub builds: &'a BuildState,
    pub profiles: &'a Profiles,
}

impl TargetSources<'_> {
    /// Changes whenever [`Self::list_targets`] may, and is much cheaper.
    pub fn get_revision(self, origin: &CodeOrigin) -> (u64, usize) {
        let generation = match origin {
            CodeOrigin::Build(path) => self.builds.files.get(path).map(|file| file.version_number),
            CodeOrigin::Profile(path) => self.profiles.specs.get(path).map(|spec| spec.generation),
            CodeOrigin::Fixed(_) => None,
        };
        (generation.unwrap_or(0), self.inventory.devices.len())
    }

    /// Empty while the origin's file cannot be read.
    pub fn list_targets(self, origin: &CodeOrigin) -> Vec<CodeTarget> {
        match origin {
            CodeOrigin::Build(path) => self.list_build_targets(path).unwrap_or_default(),
            CodeOrigin::Profile(path) => self.list_profile_targets(path).unwrap_or_default(),
            CodeOrigin::Fixed(targets) => targets.clone(),
        }
    }

    /// The rates of the current version of a spec on `device_key`, once it has been timed.
    pub fn find_roofline(self, origin: &CodeOrigin, device_key: DeviceKey) -> Option<Roofline> {
        let CodeOrigin::Profile(path) = origin else {
            return None;
        };
        let profile = self.profiles.specs.get(path)?;
        let roofline = Roofline::from_profile(self.profiles, profile, device_key);
        (roofline != Roofline::default()).then_some(roofline)
    }

    fn list_build_targets(self, path: &Path) -> Option<Vec<CodeTarget>> {
        let file = self.builds.files.get(path)?;
        let sources = file.sources.as_ref().ok()?;
        let columns = self.builds.list_columns(self.inventory).into_iter();
        let targets = columns.map(|column| {
            let title = self.builds.format_column_title(self.inventory, column);
            let create_request = |name: &str, source| CodeRequest {
                label: format!("{name} on {title}"),
                device_key: column.device_key,
                subject: InspectionSubject::Source(Arc::clone(source)),
            };
            let source = sources.get(column.option_set_index)?;
            let built_sources = file.builds.get(&column).map(|build| &build.built_sources);
            let previous = built_sources
                .into_iter()
                .flatten()
                .rfind(|other| *other != source);
            Some(CodeTarget {
                request: create_request(&path.display().to_string(), source),
                baseline: previous.map(|source| create_request("the previous save", source)),
            })
        });
        targets.collect()
    }

    fn list_profile_targets(self, path: &Path) -> Option<Vec<CodeTarget>> {
        let profile = self.profiles.specs.get(path)?;
        let version = profile.current_version.as_ref().ok()?;
        let plan = Arc::new(version.plan.clone());
        let is_other = |other: &&Arc<SpecVersion>| !Arc::ptr_eq(other, version);
        let devices = self.profiles.list_allowed_devices(self.inventory, path);
        let targets = devices.into_iter().map(|device| {
            let create_request = |version: &SpecVersion, plan| CodeRequest {
                label: format!("{} on {}", describe_version(version), device.id),
                device_key: device.key,
                subject: InspectionSubject::Launch(plan),
            };
            let run = profile.device_runs.get(&device.key);
            let passed_versions = run.into_iter().flat_map(|run| &run.version_timings);
            let candidates = passed_versions.map(|(version, _)| version);
            let baseline = candidates.chain(&profile.pinned_baseline).rfind(is_other);
            CodeTarget {
                request: create_request(version, plan.clone()),
                baseline: baseline.map(|other| create_request(other, Arc::new(other.plan.clone()))),
            }
        });
        Some(targets.collect())
    }
}

/// Such as "k.yaml #3 TILE=16".
fn describe_version(version: &SpecVersion) -> String {
    let (path, label) = (version.spec.path.display(), version.format_label());
    let description = format!("{path} {label} {}", version.describe_configuration());
    description.trim_end().into()
}
