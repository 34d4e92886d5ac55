//! The launches that a run has sampled, and their conversion to specs one at a time.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::selection::{SelectedLaunch, get_launch_shape};
use super::task::{CaptureTask, CompilerTemplate, SignatureResult, query_compilers};
use super::{CaptureDirectory, CaptureError, CapturedSpec, LaunchOrigin};
use crate::build::Source;
use crate::os::ScratchDirectory;
use crate::output::OverwritePolicy;
use crate::runtime::{CancellationCheck, CancellationToken, JobClient};
use crate::trace::wire::{CaptureResult, ParameterInfo, SeriesKey, format_data_file_name};
use crate::trace::{CaptureCandidate, Recording, SavedSource, TracedSourceError};

const CHUNK_BYTES: usize = 256 << 10;

#[derive(Clone)]
pub struct SampledLaunch {
    pub kernel_name: String,
    pub candidate: CaptureCandidate,
    /// What the trace knows about the parameters. It may be empty.
    pub parameters: Vec<ParameterInfo>,
    source: Result<SavedSource, TracedSourceError>,
    origin: LaunchOrigin,
    data_directory: Arc<ScratchDirectory>,
}

/// Lists the launches in the order of their capture.
pub fn list_sampled_launches(
    recording: &Recording,
    device_id: &str,
    data_directory: &Arc<ScratchDirectory>,
) -> Vec<SampledLaunch> {
    let convert_candidate = |candidate: &CaptureCandidate| {
        let (SeriesKey::Kernel { name, .. }, series) =
            recording.series.get_index(candidate.series_index)?
        else {
            return None;
        };
        let build = (candidate.build_index).and_then(|index| recording.builds.get(index));
        let arguments = get_launch_shape(recording, candidate)
            .into_iter()
            .flat_map(|shape| &shape.arguments);
        let launch_number = candidate.launch.launch_number;
        Some(SampledLaunch {
            kernel_name: name.clone(),
            candidate: candidate.clone(),
            parameters: arguments.map(|found| found.parameter.clone()).collect(),
            source: build.map_or(Err(TracedSourceError::NotRecorded), |build| {
                build.saved_source.clone()
            }),
            origin: LaunchOrigin {
                device_id: device_id.into(),
                launch_number,
                launch_count: series.command_count.max(launch_number),
                time_fraction: None,
                median_seconds: None,
            },
            data_directory: data_directory.clone(),
        })
    };
    let candidates = recording.captures.candidates.values();
    candidates.filter_map(convert_candidate).collect()
}

/// Whether the first `size_bytes` of two files are equal.
fn are_files_equal(paths: [&Path; 2], size_bytes: u64) -> io::Result<bool> {
    let mut files = [File::open(paths[0])?, File::open(paths[1])?];
    let chunk_bytes = CHUNK_BYTES.min(size_bytes as usize);
    let mut chunks = [vec![0; chunk_bytes], vec![0; chunk_bytes]];
    for start in (0..size_bytes as usize).step_by(CHUNK_BYTES) {
        for (file, chunk) in files.iter_mut().zip(&mut chunks) {
            chunk.truncate(size_bytes as usize - start);
            file.read_exact(chunk)?;
        }
        if chunks[0] != chunks[1] {
            return Ok(false);
        }
    }
    Ok(true)
}

fn link_file(source: &Path, target: PathBuf) -> Result<(), CaptureError> {
    fs::hard_link(source, &target)
        .or_else(|_| fs::copy(source, &target).map(drop))
        .map_err(|error| CaptureError::Io {
            path: target,
            error,
        })
}

fn create_scratch_directory() -> Result<ScratchDirectory, CaptureError> {
    ScratchDirectory::new().map_err(|error| CaptureError::Io {
        path: std::env::temp_dir(),
        error,
    })
}

impl SampledLaunch {
    pub fn is_region_changed(&self, region_index: usize) -> bool {
        let result = self.candidate.result.as_ref();
        result.and_then(|result| result.changed_bytes.get(region_index)) > Some(&0)
    }

    /// The file with a region's data before or after the launch.
    pub fn get_region_path(&self, region_index: usize, is_after: bool) -> PathBuf {
        let is_after = is_after && self.is_region_changed(region_index);
        let name = format_data_file_name(&self.candidate.launch.name, region_index, is_after);
        self.data_directory.path().join(name)
    }

    /// Whether both launches finished, and left the same bytes in all their arguments.
    pub fn has_same_final_data(&self, other: &Self) -> bool {
        let [regions, other_regions] = [self, other].map(|side| &side.candidate.launch.regions);
        let is_region_equal = |index: usize| {
            let paths = [self, other].map(|side| side.get_region_path(index, true));
            let size_bytes = regions[index].size_bytes;
            size_bytes == other_regions[index].size_bytes
                && are_files_equal([&paths[0], &paths[1]], size_bytes).unwrap_or(false)
        };
        (self.candidate.result.is_some() && other.candidate.result.is_some())
            && regions.len() == other_regions.len()
            && (0..regions.len()).all(is_region_equal)
    }

    fn link_data_files(&self, directory: &Path, is_after: bool) -> Result<(), CaptureError> {
        let launch = &self.candidate.launch;
        for index in 0..launch.regions.len() {
            if !is_after || self.is_region_changed(index) {
                let name = format_data_file_name(&launch.name, index, is_after);
                link_file(&self.get_region_path(index, is_after), directory.join(name))?;
            }
        }
        Ok(())
    }
}

/// Compiles each program once, for the signatures of its kernels.
pub struct LaunchTypeResolver<'a> {
    pub job_client: &'a JobClient,
    pub is_cancelled: CancellationCheck<'a>,
    /// The compilers to ask, in order.
    pub compiler_templates: Vec<CompilerTemplate>,
    pub program_name: String,
    pub typed_programs: Vec<Arc<TypedProgram>>,
}

pub struct TypedProgram {
    saved_source: SavedSource,
    pub source: Arc<Source>,
    signatures: SignatureResult,
}

impl LaunchTypeResolver<'_> {
    pub fn resolve_types(&mut self, launch: &SampledLaunch) -> Result<TypedLaunch, CaptureError> {
        let saved_source = launch.source.clone()?;
        let mut programs = self.typed_programs.iter();
        let program = match programs.find(|known| known.saved_source == saved_source) {
            Some(program) => program.clone(),
            None => {
                let source = Arc::new(saved_source.read_source()?);
                let compilers = &self.compiler_templates;
                let program = TypedProgram {
                    signatures: query_compilers(
                        self.job_client,
                        &source,
                        compilers,
                        self.is_cancelled,
                    ),
                    saved_source,
                    source,
                };
                self.typed_programs.push_mut(Arc::new(program)).clone()
            }
        };
        Ok(TypedLaunch {
            launch: launch.clone(),
            program,
            program_name: self.program_name.clone(),
        })
    }
}

/// A launch that can be written as a spec without a compiler.
#[derive(Clone)]
pub struct TypedLaunch {
    pub launch: SampledLaunch,
    pub program: Arc<TypedProgram>,
    program_name: String,
}

impl std::fmt::Debug for TypedLaunch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.launch.kernel_name.fmt(f)
    }
}

impl TypedLaunch {
    pub fn write_spec(&self, directory: &CaptureDirectory) -> Result<CapturedSpec, CaptureError> {
        let launch = &self.launch;
        for is_after in [false, true] {
            launch.link_data_files(directory.staging_path(), is_after)?;
        }
        let selected = SelectedLaunch {
            candidate: launch.candidate.clone(),
            source: self.program.saved_source.clone(),
            parameters: launch.parameters.clone(),
            device_index: 0,
            origin: launch.origin.clone(),
        };
        let task = CaptureTask {
            pending_kernels: Vec::new(),
            directory: directory.clone(),
            program_name: self.program_name.clone(),
            cancellation_token: CancellationToken::default(),
        };
        let program = (&*self.program.source, &self.program.signatures);
        task.write_spec(&launch.kernel_name, selected, program, &mut Vec::new())
    }

    /// Returns the spec's path, and the directory whose drop deletes it.
    pub fn write_temporary_spec(&self) -> Result<(PathBuf, ScratchDirectory), CaptureError> {
        let scratch = create_scratch_directory()?;
        let mut directory =
            CaptureDirectory::create_directory(scratch.path(), OverwritePolicy::Force, Vec::new())?;
        directory.is_temporary = true;
        Ok((self.write_spec(&directory)?.path, scratch))
    }

    /// Returns a copy that does not keep the rest of the sample on disk.
    pub fn detach_data(&self) -> Result<Self, CaptureError> {
        let directory = create_scratch_directory()?;
        for is_after in [false, true] {
            self.launch.link_data_files(directory.path(), is_after)?;
        }
        let mut detached = self.clone();
        detached.launch.data_directory = Arc::new(directory);
        Ok(detached)
    }

    /// Returns a detached copy whose outputs are those that `device_id` computed. `output_paths`
    /// has a file for each region.
    pub fn replace_outputs(
        &self,
        output_paths: &[PathBuf],
        device_id: &str,
    ) -> Result<Self, CaptureError> {
        let directory = create_scratch_directory()?;
        self.launch.link_data_files(directory.path(), false)?;
        let mut changed_bytes = Vec::new();
        for (index, path) in output_paths.iter().enumerate() {
            let initial_path = self.launch.get_region_path(index, false);
            let measure_change = || {
                let size_bytes = path.metadata()?.len();
                let is_equal = are_files_equal([path, &initial_path], size_bytes)?;
                Ok(if is_equal { 0 } else { size_bytes })
            };
            changed_bytes.push(measure_change().map_err(|error| CaptureError::Io {
                path: path.clone(),
                error,
            })?);
            let name = format_data_file_name(&self.launch.candidate.launch.name, index, true);
            link_file(path, directory.path().join(name))?;
        }
        let mut replaced = self.clone();
        replaced.launch.data_directory = Arc::new(directory);
        replaced.launch.origin.device_id = device_id.into();
        replaced.launch.candidate.result = Some(CaptureResult {
            changed_bytes,
            is_isolated: true,
            nanoseconds: 0,
        });
        Ok(replaced)
    }
}
