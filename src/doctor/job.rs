//! The doctor's jobs. They run in a worker.

use std::io;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::multi_driver::{self, DriverObservation, DriverSet};
use super::probe::{self, AdvertisedFeature, Feature, ProbeResult};
use crate::devices::{Driver, LOADER_VARIABLE};
use crate::outcome::{Failure, Phase};
use crate::runtime::worker::{DeviceSession, Reporter, WorkerContext};
use crate::runtime::{
    EnvironmentChanges, Job, JobClass, JobKind, WorkerEnvironment, WorkerReuse, WorkerSetup,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProbeJob {
    pub device_index: usize,
    pub step: ProbeStep,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum ProbeStep {
    ListAdvertisedFeatures,
    TestFeature {
        feature: Feature,
        is_last_probe: bool,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ProbeReport {
    AdvertisedFeatures(Vec<AdvertisedFeature>),
    Passed(ProbeResult),
    /// The first error in the driver's log of a failed build.
    CompilerError(String),
}

impl JobKind for ProbeJob {
    type Report = ProbeReport;

    fn job_class(&self) -> JobClass {
        JobClass::Untimed
    }

    fn worker_reuse(&self) -> WorkerReuse {
        match self.step {
            ProbeStep::ListAdvertisedFeatures => WorkerReuse::Always,
            ProbeStep::TestFeature {
                is_last_probe: false,
                ..
            } => WorkerReuse::AfterSuccess,
            ProbeStep::TestFeature {
                is_last_probe: true,
                ..
            } => WorkerReuse::Never,
        }
    }

    fn run(
        &self,
        worker: &mut WorkerContext,
        reporter: Reporter<ProbeReport>,
    ) -> Result<(), Failure> {
        match self.step {
            ProbeStep::ListAdvertisedFeatures => {
                let device = worker.get_device(self.device_index)?;
                reporter.enter_phase(Phase::Query);
                reporter.send_report(ProbeReport::AdvertisedFeatures(
                    probe::query_advertised_features(device),
                ));
            }
            ProbeStep::TestFeature { feature, .. } => {
                let (context, _) = worker.open_device(self.device_index)?;
                let mut session = DeviceSession::new(&reporter, context);
                let result =
                    probe::run_probe(context, feature, &mut |phase| session.enter_phase(phase));
                match result {
                    Ok(result) => reporter.send_report(ProbeReport::Passed(result)),
                    Err(error) => {
                        if let Some(line) = error.compiler_error {
                            reporter.send_report(ProbeReport::CompilerError(line));
                        }
                        return Err(error.failure);
                    }
                }
            }
        }
        Ok(())
    }
}

/// Loads several drivers into one process, as an application does.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LoadDriversJob(DriverSet);

impl LoadDriversJob {
    /// `driver` has no library, and supplies the worker's variables.
    pub fn create_job(template: &Job<()>, driver_set: DriverSet, driver: Driver) -> Job<Self> {
        let environment = Arc::new(DriverSetEnvironment {
            driver_set: driver_set.clone(),
            driver,
        });
        Job {
            environment,
            needs_new_worker: true,
            ..template.with_work(Self(driver_set))
        }
    }
}

impl JobKind for LoadDriversJob {
    type Report = DriverObservation;

    fn job_class(&self) -> JobClass {
        JobClass::Untimed
    }

    fn run(
        &self,
        _: &mut WorkerContext,
        reporter: Reporter<DriverObservation>,
    ) -> Result<(), Failure> {
        multi_driver::observe_drivers(&self.0, |observation| reporter.send_report(observation))
    }
}

#[derive(Debug)]
struct DriverSetEnvironment {
    driver_set: DriverSet,
    driver: Driver,
}

impl WorkerEnvironment for DriverSetEnvironment {
    fn get_cache_key(&self) -> String {
        self.driver.get_cache_key()
    }

    fn prepare_environment(&self, setup: &WorkerSetup) -> io::Result<EnvironmentChanges> {
        match &self.driver_set {
            DriverSet::Explicit(libraries) => {
                self.driver.prepare_worker_environment(libraries, setup)
            }
            // This worker emulates an application, so it gets no private temporary or cache
            // directory.
            DriverSet::Registered { .. } => {
                let variables = self
                    .driver
                    .environment_variables
                    .iter()
                    .map(|(name, value)| (name.into(), Some(value.into())));
                Ok([(LOADER_VARIABLE.into(), None)]
                    .into_iter()
                    .chain(variables)
                    .collect())
            }
        }
    }
}
