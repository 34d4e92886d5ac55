//! Loads several drivers in one process through the real loader, as a program does. Runs in a
//! worker.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::devices::PlatformInfo;
use crate::devices::catalog::list_constants;
use crate::opencl::{self, Device, Platform};
use crate::outcome::Failure;

const ALL_DEVICE_TYPES: u64 = 0xFFFF_FFFF;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum DriverSet {
    /// The drivers that the loader finds in the user's environment. Each library in `expected` is
    /// also opened directly, to get its `dlopen` error.
    Registered {
        expected_libraries: Vec<PathBuf>,
        should_query_null_platform: bool,
    },
    /// These libraries, opened in this order.
    #[serde(rename = "Only")]
    Explicit(Vec<PathBuf>),
}

/// The properties of a platform that identify its driver.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ObservedPlatform {
    pub name: String,
    pub version: String,
    /// Each device's name and driver version.
    pub devices: Vec<(String, String)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum DriverObservation {
    /// In the loader's order.
    Platforms(Vec<ObservedPlatform>),
    /// A library path and its `dlopen` error.
    DlopenFailed(PathBuf, String),
    /// A call with a null platform, and its result.
    NullPlatformCall(String, String),
}

impl From<&PlatformInfo> for ObservedPlatform {
    fn from(platform: &PlatformInfo) -> Self {
        let [name, version] = ["CL_PLATFORM_NAME", "CL_PLATFORM_VERSION"]
            .map(|name| platform.properties.get_text(name).into());
        let devices = platform
            .devices
            .iter()
            .map(|info| (info.name().into(), info.driver_version().into()))
            .collect();
        Self {
            name,
            version,
            devices,
        }
    }
}

pub fn observe_drivers(
    driver_set: &DriverSet,
    mut emit: impl FnMut(DriverObservation),
) -> Result<(), Failure> {
    opencl::load_loader().map_err(|error| Failure::failed(error.to_string()))?;
    let collect_dlopen_errors = |libraries: &[PathBuf]| -> Vec<DriverObservation> {
        libraries
            .iter()
            .filter_map(|path| {
                Some(DriverObservation::DlopenFailed(
                    path.clone(),
                    opencl::open_library(path).err()?.to_string(),
                ))
            })
            .collect()
    };
    // Load order determines a conflict, and most loaders use the arbitrary directory order.
    if let DriverSet::Explicit(libraries) = driver_set {
        collect_dlopen_errors(libraries)
            .into_iter()
            .for_each(&mut emit);
    }
    emit(DriverObservation::Platforms(
        opencl::list_platforms()?
            .into_iter()
            .map(observe_platform)
            .collect(),
    ));
    if let DriverSet::Registered {
        expected_libraries: expected,
        should_query_null_platform,
    } = driver_set
    {
        if *should_query_null_platform {
            call_with_null_platform(&mut emit);
        }
        collect_dlopen_errors(expected).into_iter().for_each(emit);
    }
    Ok(())
}

fn observe_platform(platform: Platform) -> ObservedPlatform {
    let [name, version] = ["CL_PLATFORM_NAME", "CL_PLATFORM_VERSION"]
        .map(|name| platform.query_text(name).unwrap_or_default());
    let names = |device: Device| {
        ["CL_DEVICE_NAME", "CL_DRIVER_VERSION"]
            .map(|name| device.query_text(name))
            .into()
    };
    ObservedPlatform {
        name,
        version,
        devices: platform
            .list_devices()
            .unwrap_or_default()
            .into_iter()
            .map(names)
            .collect(),
    }
}

/// Makes the calls with a null platform, whose behaviour is implementation-defined.
fn call_with_null_platform(emit: &mut impl FnMut(DriverObservation)) {
    let mut emit_result = |call: String, result: opencl::Result<String>| {
        emit(DriverObservation::NullPlatformCall(
            call,
            result.unwrap_or_else(|error| opencl::format_error_code(error.error_code)),
        ));
    };
    let names = |devices: Vec<Device>| {
        let names: Vec<String> = devices
            .into_iter()
            .map(|device| device.query_text("CL_DEVICE_NAME"))
            .collect();
        if names.is_empty() {
            "no devices".into()
        } else {
            names.join(", ")
        }
    };
    emit_result(
        "clGetPlatformInfo(NULL)".into(),
        Platform::NULL.query_text("CL_PLATFORM_NAME"),
    );
    let devices = Platform::NULL.list_devices();
    emit_result(
        "clGetDeviceIDs(NULL, ALL)".into(),
        devices.clone().map(names),
    );
    if let Some(&device) = devices.iter().flatten().next() {
        emit_result(
            "clCreateContext(NULL)".into(),
            opencl::Context::new(device).map(|_| names(vec![device])),
        );
    }
    let types = list_constants("type").map(|kind| {
        (
            kind.name.trim_start_matches("CL_DEVICE_TYPE_"),
            kind.numeric_value,
        )
    });
    for (name, code) in types.chain([("ALL", ALL_DEVICE_TYPES)]) {
        emit_result(
            format!("clCreateContextFromType(NULL, {name})"),
            Platform::list_default_devices(code).map(names),
        );
    }
}
