//! Generates a spec from a kernel's signature, and writes the bundled examples.

mod template;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::assets::ASSET_DIRECTORY;
use crate::build::Source;
use crate::build::signature::{KernelSignature, ParameterKind, SignatureJob, query_signatures};
use crate::outcome::Failure;
use crate::runtime::{CancellationCheck, Job, JobClient};
use crate::{os, text};

#[derive(Debug, thiserror::Error)]
pub enum InitError {
    #[error("no OpenCL device is loaded; the kernel signature query requires a device's compiler")]
    NoDevice,
    #[error("cannot build {path} on {device_id}: {failure}")]
    Build {
        path: PathBuf,
        device_id: String,
        failure: Failure,
    },
    #[error("{path}: no kernel definition found under these build options")]
    NoKernel { path: PathBuf },
    #[error(
        "{path}: unknown kernel `{name}`; {}",
        text::format_choices(name, available_kernels)
    )]
    UnknownKernel {
        path: PathBuf,
        name: String,
        available_kernels: Vec<String>,
    },
    #[error("unknown example `{name}`; {}", text::format_choices(name, &list_examples()))]
    UnknownExample { name: String },
    #[error("refusing to overwrite {path}: the file exists")]
    AlreadyExists { path: PathBuf },
    #[error(transparent)]
    Write(io::Error),
}

pub struct InitRequest {
    pub source: Arc<Source>,
    /// The default is the first kernel.
    pub kernel_name: Option<String>,
}

impl InitRequest {
    /// Returns the spec's path in the source's directory, unless a file exists there.
    pub fn check_spec_path(&self) -> Result<PathBuf, InitError> {
        let kernel_name = self
            .kernel_name
            .as_deref()
            .map(super::npy::escape_file_name);
        let extension = kernel_name.map_or("yaml".into(), |name| format!("{name}.yaml"));
        let path = self.source.path.with_extension(extension);
        match path.symlink_metadata() {
            Ok(_) => Err(InitError::AlreadyExists { path }),
            Err(_) => Ok(path),
        }
    }

    /// `jobs` has a job for each device id, in order of preference.
    pub(super) fn write_spec(
        &self,
        job_client: &JobClient,
        jobs: Vec<(String, Job<SignatureJob>)>,
        is_cancelled: CancellationCheck,
    ) -> Result<PathBuf, InitError> {
        let spec_path = self.check_spec_path()?;
        let mut best_result = Err(InitError::NoDevice);
        for (device_id, job) in jobs {
            let path = self.source.path.clone();
            let result = query_signatures(job_client, job, is_cancelled)
                .map_err(|failure| InitError::Build {
                    path,
                    device_id,
                    failure,
                })
                .and_then(|kernels| self.select_kernel(kernels));
            let is_complete = result.as_ref().is_ok_and(|(kernel, _)| {
                kernel
                    .parameters
                    .iter()
                    .all(|parameter| parameter.kind != ParameterKind::Unknown)
            });
            if result.is_ok() || matches!(best_result, Err(InitError::NoDevice)) {
                best_result = result;
            }
            if is_complete || is_cancelled() {
                break;
            }
        }
        let (kernel, other_names) = best_result?;
        let spec = template::format_spec(&self.source, &kernel, &other_names);
        os::write_new_file(&spec_path, spec.as_bytes()).map_err(InitError::Write)?;
        Ok(spec_path)
    }

    /// Also returns the names of the other kernels.
    fn select_kernel(
        &self,
        mut kernels: Vec<KernelSignature>,
    ) -> Result<(KernelSignature, Vec<String>), InitError> {
        let path = self.source.path.clone();
        let mut names: Vec<String> = kernels.iter().map(|kernel| kernel.name.clone()).collect();
        let index = match &self.kernel_name {
            _ if names.is_empty() => return Err(InitError::NoKernel { path }),
            None => 0,
            Some(name) => names
                .iter()
                .position(|other| other == name)
                .ok_or_else(|| InitError::UnknownKernel {
                    path,
                    name: name.clone(),
                    available_kernels: names.clone(),
                })?,
        };
        names.remove(index);
        Ok((kernels.remove(index), names))
    }
}

pub fn list_examples() -> Vec<&'static str> {
    ASSET_DIRECTORY
        .get_dir("examples")
        .into_iter()
        .flat_map(|directory| directory.files())
        .filter_map(|file| file.path().file_name()?.to_str()?.strip_suffix(".yaml"))
        .collect()
}

/// Writes an example's kernel and spec to the current directory, and returns the spec's path.
pub fn write_example(name: &str) -> Result<PathBuf, InitError> {
    let paths = ["cl", "yaml"]
        .map(|extension| PathBuf::from(format!("{}.{extension}", name.to_lowercase())));
    if let Some(path) = paths.iter().find(|path| path.symlink_metadata().is_ok()) {
        return Err(InitError::AlreadyExists { path: path.clone() });
    }
    for path in &paths {
        let file = ASSET_DIRECTORY
            .get_file(Path::new("examples").join(path))
            .ok_or_else(|| InitError::UnknownExample { name: name.into() })?;
        os::write_new_file(path, file.contents()).map_err(InitError::Write)?;
    }
    let [_, spec_path] = paths;
    Ok(spec_path)
}
