//! The registry of job kinds. A worker runs only those that are listed here.

use std::io;

use crate::runtime::RegisteredJob;
use crate::runtime::worker::{self, JobHandler};

macro_rules! register_jobs {
    ($($kind:ty),* $(,)?) => {
        $(impl RegisteredJob for $kind {
            const NAME: &'static str = stringify!($kind);
        })*

        const JOB_HANDLERS: &[JobHandler] = &[$(JobHandler::new::<$kind>()),*];
    };
}

register_jobs![
    crate::bench::job::BenchJob,
    crate::build::job::BuildJob,
    crate::build::signature::SignatureJob,
    crate::compare::job::RoundJob,
    crate::devices::job::CompilerQueryJob,
    crate::devices::job::DescribeDriverJob,
    crate::devices::targets::ProbeTargetJob,
    crate::doctor::job::LoadDriversJob,
    crate::doctor::job::ProbeJob,
    crate::inspect::job::InspectJob,
    crate::profile::first_launch::FirstLaunchJob,
    crate::profile::job::ProfileJob,
    crate::sensors::job::EnergyProbeJob,
];

/// The main function of a worker process.
pub fn run_worker() -> io::Result<()> {
    worker::serve_jobs(JOB_HANDLERS)
}
