//! Device partitioning, through OpenCL 1.2's `clCreateSubDevices` and the older
//! `cl_ext_device_fission`.
//!
//! Sub-devices are never released, because that crashes some drivers.

use std::ptr;

use cl3::device::{
    CL_DEVICE_PARTITION_BY_AFFINITY_DOMAIN, CL_DEVICE_PARTITION_BY_COUNTS,
    CL_DEVICE_PARTITION_EQUALLY, create_sub_devices,
};
use cl3::ext::{
    CL_DEVICE_PARTITION_BY_AFFINITY_DOMAIN_EXT, CL_DEVICE_PARTITION_BY_COUNTS_EXT,
    CL_DEVICE_PARTITION_EQUALLY_EXT,
};
use opencl3::error_codes::CL_DEVICE_PARTITION_FAILED;
use opencl3::types::cl_device_id;

use super::error::{CallContext, check_status};
use super::{Device, Error, Result};

#[derive(Clone, Debug)]
pub enum Partition {
    /// As many sub-devices as fit, each with this number of compute units.
    Equally(usize),
    Counts(Vec<usize>),
    /// The two entry points number their domains differently.
    Affinity(u64),
}

impl Partition {
    /// `partition_types` holds the API constants for the three variants, in declaration order.
    fn to_properties(&self, partition_types: [u64; 3]) -> Vec<u64> {
        match self {
            Self::Equally(units) => vec![partition_types[0], *units as u64, 0],
            Self::Counts(counts) => [partition_types[1]]
                .into_iter()
                .chain(counts.iter().map(|n| *n as u64))
                .chain([0, 0])
                .collect(),
            Self::Affinity(domain) => vec![partition_types[2], *domain, 0],
        }
    }
}

impl Device {
    /// Creates a sub-device with `compute_units` compute units.
    pub fn create_sub_device(self, compute_units: usize) -> Result<Self> {
        let sub_devices = self
            .create_sub_devices(&Partition::Counts(vec![compute_units]))
            .or_else(|_| self.create_sub_devices(&Partition::Equally(compute_units)))?;
        sub_devices.first().copied().ok_or(Error {
            function_name: "clCreateSubDevices",
            error_code: CL_DEVICE_PARTITION_FAILED,
        })
    }

    pub fn create_sub_devices(self, partition: &Partition) -> Result<Vec<Self>> {
        let partition_types = [
            CL_DEVICE_PARTITION_EQUALLY,
            CL_DEVICE_PARTITION_BY_COUNTS,
            CL_DEVICE_PARTITION_BY_AFFINITY_DOMAIN,
        ];
        let properties: Vec<isize> = partition
            .to_properties(partition_types.map(|kind| kind as u64))
            .into_iter()
            .map(|property| property as isize)
            .collect();
        Ok(create_sub_devices(self.0, &properties)
            .with_function_name("clCreateSubDevices")?
            .into_iter()
            .map(Self)
            .collect())
    }

    pub fn create_sub_devices_ext(self, partition: &Partition) -> Result<Vec<Self>> {
        type CreateSubDevices =
            unsafe extern "C" fn(cl_device_id, *const u64, u32, *mut cl_device_id, *mut u32) -> i32;
        let call = "clCreateSubDevicesEXT";
        let properties = partition.to_properties([
            CL_DEVICE_PARTITION_EQUALLY_EXT,
            CL_DEVICE_PARTITION_BY_COUNTS_EXT,
            CL_DEVICE_PARTITION_BY_AFFINITY_DOMAIN_EXT,
        ]);
        let mut count = 0;
        // SAFETY: The signature is the extension's, `properties` is zero-terminated, and
        // `sub_devices` has `count` elements.
        unsafe {
            let create: CreateSubDevices = self.find_extension_function(call)?;
            check_status(
                call,
                create(self.0, properties.as_ptr(), 0, ptr::null_mut(), &mut count),
            )?;
            let mut sub_devices = vec![ptr::null_mut(); count as usize];
            check_status(
                call,
                create(
                    self.0,
                    properties.as_ptr(),
                    count,
                    sub_devices.as_mut_ptr(),
                    ptr::null_mut(),
                ),
            )?;
            Ok(sub_devices.into_iter().map(Self).collect())
        }
    }
}
