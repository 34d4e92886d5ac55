//! The description of a loader in the doctor's report.

use std::path::Path;

use serde::Serialize;

use super::{LOADER_VARIABLES, LoaderFile};
use crate::doctor::DoctorContext;
use crate::opencl::LoaderInfo;
use crate::os::SearchStep;

#[derive(Clone, Debug, Serialize)]
pub struct LoaderSummary {
    #[serde(rename = "library")]
    pub library_path: String,
    pub name: String,
    #[serde(rename = "found_by")]
    pub search_step: SearchStep,
    #[serde(rename = "folder")]
    pub vendor_directory: Option<String>,
    #[serde(rename = "shadows")]
    pub shadowed_loaders: Vec<String>,
    /// The missing core functions, up to the newest installed OpenCL version.
    #[serde(rename = "lacks")]
    pub missing_functions: Vec<String>,
    #[serde(rename = "obeys")]
    pub supported_variables: Vec<&'static str>,
    #[serde(rename = "ignores")]
    pub ignored_variables: Vec<&'static str>,
    /// The values of the loader variables that are set.
    #[serde(rename = "set")]
    pub variable_values: indexmap::IndexMap<&'static str, String>,
}

impl LoaderSummary {
    pub(in crate::doctor) fn new(context: &DoctorContext, loaders: &[LoaderFile]) -> Option<Self> {
        let (file, shadowed) = loaders.split_first()?;
        let worker_loader = context
            .input
            .loader
            .as_ref()
            .and_then(|result| result.as_ref().ok());
        let version = worker_loader
            .filter(|worker_loader| {
                Path::new(&worker_loader.library_name) == file.location.canonical_path
            })
            .and_then(LoaderInfo::version);
        Some(Self {
            library_path: file.location.path.display().to_string(),
            name: version.map_or(file.describe_origin(), |version| {
                format!("{}, version {version}", file.describe_origin())
            }),
            search_step: file.location.search_step,
            vendor_directory: file
                .vendor_directory
                .as_ref()
                .map(|directory| directory.display().to_string()),
            shadowed_loaders: shadowed
                .iter()
                .map(|file| file.location.path.display().to_string())
                .collect(),
            missing_functions: file.list_missing_functions(find_newest_version(context)),
            supported_variables: file.supported_variables.clone(),
            ignored_variables: LOADER_VARIABLES
                .into_iter()
                .filter(|name| !file.supports_variable(name))
                .collect(),
            variable_values: LOADER_VARIABLES
                .into_iter()
                .filter_map(|name| Some((name, context.system_reader.get_variable(name)?.into())))
                .collect(),
        })
    }
}

pub(super) fn find_newest_version(context: &DoctorContext) -> (u32, u32) {
    context
        .iter_devices()
        .map(|(_, info)| info.capabilities.opencl_version)
        .max()
        .unwrap_or((1, 0))
}
