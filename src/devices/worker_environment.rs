//! The environment that restricts a worker to specific drivers and to private directories.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;

use super::{CACHE_DIRECTORY_VARIABLES, Driver};
use crate::runtime::{EnvironmentChanges, WorkerEnvironment, WorkerSetup};
use crate::target::{LIBRARY_VARIABLE, TARGET_VARIABLE};

/// Names the loader that `opencl3` opens.
pub const LOADER_VARIABLE: &str = "OPENCL_DYLIB_PATH";

const CACHE_DISABLING_VARIABLES: [(&str, &str); 5] = [
    ("POCL_KERNEL_CACHE", "0"),
    ("MESA_SHADER_CACHE_DISABLE", "true"),
    ("CUDA_CACHE_DISABLE", "1"),
    ("NEO_CACHE_PERSISTENT", "0"),
    ("AMD_COMGR_CACHE", "0"),
];

impl WorkerEnvironment for Driver {
    fn get_cache_key(&self) -> String {
        format!("{:?} {:?}", self.library_path, self.environment_variables)
    }

    fn prepare_environment(&self, setup: &WorkerSetup) -> io::Result<EnvironmentChanges> {
        self.prepare_worker_environment(
            self.library_path
                .as_ref()
                .ok()
                .map_or(&[], std::slice::from_ref),
            setup,
        )
    }
}

impl Driver {
    /// Returns the environment changes for a worker that loads only `library_paths`.
    pub fn prepare_worker_environment(
        &self,
        library_paths: &[PathBuf],
        setup: &WorkerSetup,
    ) -> io::Result<EnvironmentChanges> {
        let create_assignment = |name: &str, value: OsString| (OsString::from(name), Some(value));
        let mut variables = vec![create_assignment(
            "TMPDIR",
            setup.temporary_directory.clone().into(),
        )];
        // Only a target's own variables, which follow, may make this a target's worker.
        variables.extend([TARGET_VARIABLE, LIBRARY_VARIABLE].map(|name| (name.into(), None)));
        variables.extend(
            CACHE_DIRECTORY_VARIABLES
                .map(|(_, name)| create_assignment(name, setup.cache_directory.clone().into())),
        );
        if !setup.uses_cache {
            variables.extend(
                CACHE_DISABLING_VARIABLES
                    .map(|(name, value)| create_assignment(name, value.into())),
            );
        }
        variables.extend(
            setup
                .loader_path
                .map(|loader| create_assignment(LOADER_VARIABLE, loader.into())),
        );
        variables.extend(
            self.build_isolation_in(&setup.vendors_directory, library_paths)?
                .resolve_variables(),
        );
        Ok(variables)
    }
}
