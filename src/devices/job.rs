//! The jobs that list a driver's devices and query its compiler. They run in a worker.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{
    DriverListing, ImageFormats, Properties, PropertyValue, deferred_properties, image_formats,
    work_group_multiple,
};
use crate::opencl::LoadError;
use crate::opencl::{self, LoaderInfo, Platform};
use crate::outcome::{Failure, Phase};
use crate::runtime::worker::{Reporter, WorkerContext};
use crate::runtime::{FailureHint, JobClass, JobKind};
use crate::target::OfflineCompiler;

/// Loads a driver and reads every property that needs no compiler.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DescribeDriverJob {
    /// With `None`, only the loader is described.
    #[serde(rename = "library")]
    pub library_path: Option<PathBuf>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum DriverReport {
    Loader(Result<LoaderInfo, LoadError>),
    Listing(DriverListing),
}

impl JobKind for DescribeDriverJob {
    type Report = DriverReport;

    fn job_class(&self) -> JobClass {
        JobClass::Load
    }

    fn run(
        &self,
        worker: &mut WorkerContext,
        reporter: Reporter<DriverReport>,
    ) -> Result<(), Failure> {
        // The path is sent first, since reading the properties loads the driver, which may crash.
        let loader = opencl::load_loader();
        reporter.send_report(DriverReport::Loader(loader.clone()));
        let loader = loader.map_err(|_| Failure::failed("cannot load the OpenCL loader"))?;
        let properties = opencl::query_loader_properties();
        reporter.send_report(DriverReport::Loader(Ok(LoaderInfo {
            properties,
            ..loader
        })));

        let Some(library) = &self.library_path else {
            return Ok(());
        };
        let platforms = worker.list_platforms()?;
        let library = resolve_library(library, &platforms)?.display().to_string();
        reporter.enter_phase(Phase::Query);
        let mut listing = DriverListing {
            library_path: library,
            platforms: platforms
                .into_iter()
                .map(super::describe_platform)
                .collect(),
        };
        deferred_properties::load_from_cache(&mut listing);
        if listing
            .platforms
            .iter()
            .all(|platform| platform.devices.is_empty())
        {
            reporter.send_hint(FailureHint::NoDevices);
        }
        *worker.state.get_or_default::<DriverListing>() = listing.clone();
        reporter.send_report(DriverReport::Listing(listing));
        Ok(())
    }
}

/// Returns the path from which `library` was loaded, or why it is not a usable driver.
fn resolve_library(library: &Path, platforms: &[Platform]) -> Result<PathBuf, Failure> {
    match opencl::open_library(library) {
        // The loader may have a search path that this program lacks.
        Err(_) if !platforms.is_empty() => Ok(library.to_owned()),
        Err(error) => Err(Failure::failed(error.to_string())),
        Ok(opened) if platforms.is_empty() && !opened.is_driver => {
            Err(Failure::failed("the library is not an OpenCL driver"))
        }
        Ok(opened) => Ok(opened.path),
    }
}

/// Reports the image formats, then compiles a trivial kernel and reports its preferred work-group
/// size multiple.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CompilerQueryJob {
    pub device_index: usize,
    /// Also runs the code generator, so that the worker's next build is warm.
    pub is_warm_up: bool,
    /// If false, only the image formats are reported.
    pub should_compile: bool,
}

impl JobKind for CompilerQueryJob {
    type Report = Properties;

    fn job_class(&self) -> JobClass {
        JobClass::CompilerQuery {
            is_warm_up: self.is_warm_up,
        }
    }

    fn run(
        &self,
        worker: &mut WorkerContext,
        reporter: Reporter<Properties>,
    ) -> Result<(), Failure> {
        if let Some(compiler) = OfflineCompiler::load_for_worker()? {
            return compiler.probe_target().map(drop);
        }
        reporter.enter_phase(Phase::Query);
        let (context, _) = worker.open_device(self.device_index)?;
        let mut properties = Properties::default();
        let formats = match ImageFormats::query(context) {
            Ok(formats) => PropertyValue::Names(formats.to_elements()),
            Err(error) => PropertyValue::Failed(opencl::format_error_code(error.error_code)),
        };
        properties
            .0
            .insert(image_formats::PROPERTY_NAME.into(), formats.into());
        // Sent before the compiler runs, which may crash.
        reporter.send_report(properties.clone());
        if !self.should_compile {
            return Ok(());
        }
        reporter.enter_phase(Phase::Compile);
        let multiple = work_group_multiple::query_work_group_multiple(context, self.is_warm_up)?;
        properties.0.insert(
            work_group_multiple::PROPERTY_NAME.into(),
            PropertyValue::Number(multiple).into(),
        );
        // The listing is empty unless this worker described the driver.
        deferred_properties::store_in_cache(
            worker.state.get_or_default::<DriverListing>(),
            self.device_index,
            &properties,
        );
        reporter.send_report(properties);
        Ok(())
    }
}
