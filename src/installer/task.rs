//! Runs one request to list, install or remove drivers, on a background thread.

use std::ffi::OsStr;
use std::fmt;
use std::path::{Path, PathBuf};

use super::InstallError;
use super::conda::{self, Release, ReleaseQuery};
use super::store::{self, InstalledDriver};
use super::tool::{Tool, ToolRunner};
use crate::runtime::{BackgroundTask, CancellationToken, EventSink, JobClient, StepProgress};

#[derive(Clone, Debug, PartialEq)]
pub enum InstallerRequest {
    /// Without `should_refresh`, a list from the last day is reused.
    ListReleases {
        should_refresh: bool,
    },
    InstallRelease(ReleaseQuery),
    /// The `.deb` files of one driver and its dependencies.
    InstallPackages(Vec<PathBuf>),
    Remove(String),
}

impl InstallerRequest {
    /// Parses the operands of `drivers install`. All `.deb` files form one request.
    pub fn parse_operands(operands: &[impl AsRef<OsStr>]) -> Result<Vec<Self>, InstallError> {
        let mut requests = Vec::new();
        let mut package_paths = Vec::new();
        for path in operands.iter().map(Path::new) {
            let operand = path.to_string_lossy();
            if path
                .extension()
                .is_some_and(|extension| extension.eq_ignore_ascii_case("deb"))
            {
                package_paths.push(path.to_owned());
            } else {
                let query = ReleaseQuery::parse(&operand);
                let query = query.ok_or_else(|| InstallError::InvalidOperand(operand.into()))?;
                requests.push(Self::InstallRelease(query));
            }
        }
        if !package_paths.is_empty() {
            requests.push(Self::InstallPackages(package_paths));
        }
        Ok(requests)
    }
}

impl fmt::Display for InstallerRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ListReleases { .. } => f.write_str("list the available versions"),
            Self::InstallRelease(query) => write!(f, "install {query}"),
            Self::InstallPackages(paths) => {
                write!(
                    f,
                    "install {}",
                    crate::text::format_count(paths.len(), ".deb file")
                )
            }
            Self::Remove(id) => write!(f, "remove {id}"),
        }
    }
}

#[derive(Debug)]
pub struct Installation {
    pub driver: InstalledDriver,
    /// False if the id was installed already.
    pub is_new: bool,
    pub notes: Vec<String>,
}

impl Installation {
    pub(super) fn from_existing(driver: InstalledDriver) -> Self {
        Self {
            driver,
            is_new: false,
            notes: Vec::new(),
        }
    }
}

#[derive(Debug)]
pub enum InstallerOutput {
    Releases(Vec<Release>),
    Installed(Box<Installation>),
    Removed(Box<InstalledDriver>),
}

#[derive(Debug)]
pub enum InstallerEvent {
    Progress(StepProgress),
    /// With the content of the store afterwards.
    Finished(Result<InstallerOutput, InstallError>, Vec<InstalledDriver>),
}

pub struct InstallerTask {
    pub request: InstallerRequest,
    pub cancellation_token: CancellationToken,
}

impl BackgroundTask for InstallerTask {
    type Event = InstallerEvent;

    fn run(self, client: &JobClient, sink: &EventSink<InstallerEvent>) {
        let result = self.execute_request(client, sink);
        sink.send(InstallerEvent::Finished(
            result,
            store::list_installed_drivers(),
        ));
    }
}

impl InstallerTask {
    fn execute_request(
        &self,
        client: &JobClient,
        sink: &EventSink<InstallerEvent>,
    ) -> Result<InstallerOutput, InstallError> {
        let to_output = |installation| InstallerOutput::Installed(Box::new(installation));
        let run_staged =
            |tool: Tool,
             operation: &dyn Fn(&ToolRunner) -> Result<InstallerOutput, InstallError>| {
                tool.find_executable()?;
                let staging = store::create_staging_directory()?;
                operation(&ToolRunner {
                    staging_directory: staging.path(),
                    is_cancelled: &|| {
                        self.cancellation_token.is_cancelled() || client.is_shutting_down()
                    },
                    on_progress: &|progress| sink.send(InstallerEvent::Progress(progress)),
                })
            };
        match &self.request {
            InstallerRequest::ListReleases {
                should_refresh: false,
            } if let Some(releases) = conda::read_cached_releases() => {
                Ok(InstallerOutput::Releases(releases))
            }
            InstallerRequest::ListReleases { .. } => run_staged(Tool::Micromamba, &|runner| {
                runner.search_releases().map(InstallerOutput::Releases)
            }),
            InstallerRequest::InstallRelease(query) => run_staged(Tool::Micromamba, &|runner| {
                let release = runner.resolve_release(query)?;
                Ok(to_output(
                    match store::find_installed_driver(&release.format_id())? {
                        Some(installed) => Installation::from_existing(installed),
                        None => Installation {
                            driver: runner.install_release(&release)?,
                            is_new: true,
                            notes: Vec::new(),
                        },
                    },
                ))
            }),
            InstallerRequest::InstallPackages(paths) => run_staged(Tool::DpkgDeb, &|runner| {
                runner.install_packages(paths).map(to_output)
            }),
            InstallerRequest::Remove(id) => Ok(InstallerOutput::Removed(Box::new(
                store::remove_driver(id)?,
            ))),
        }
    }
}
