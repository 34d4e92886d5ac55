//! Driver discovery, and the properties, ids and selection of platforms and devices.

pub mod catalog;
mod controller;
mod decode;
mod deferred_properties;
mod device;
mod driver_state;
mod drivers;
pub mod gcc_runtime;
mod gpu_id;
mod identity;
pub mod image_formats;
mod inventory;
mod isolation;
pub mod job;
pub mod json;
pub mod loader_directory;
mod property;
mod query;
mod selector;
pub mod table;
pub mod targets;
mod tree;
mod versions;
pub mod work_group_multiple;
mod worker_environment;

pub use controller::Controller;
pub use device::{Device, DeviceKey, SubDevices};
pub use driver_state::{DriverState, DriverStatus};
pub use drivers::{
    Driver, DriverDiscoveryError as DriverError, LibraryPathError, find_drivers, is_icd_file,
};
pub use identity::{CACHE_DIRECTORY_VARIABLES, IdCandidate, assign_device_ids};
pub use image_formats::ImageFormats;
pub use inventory::{Inventory, InventoryEvent, UnmatchedSelectorError};
pub use isolation::{IsolatedEnvironment, ShellLineError, format_prepend_command, quote_for_shell};
pub use property::{Properties, Property, PropertyValue};
pub use query::{DeviceInfo, DriverListing, PlatformInfo, describe_device, describe_platform};
pub use selector::DeviceSelector;
pub use tree::{TreeNode, TreeRow};
pub use versions::parse_version_numbers;
pub use worker_environment::LOADER_VARIABLE;

/// Installation instructions for a machine without a loader or a driver.
pub const INSTALL_INSTRUCTIONS: &str = "Install a loader and a driver. PoCL runs on any CPU:
  Debian, Ubuntu   sudo apt install ocl-icd-libopencl1 pocl-opencl-icd
  Fedora           sudo dnf install ocl-icd pocl
  Arch             sudo pacman -S ocl-icd pocl
A GPU needs its vendor's OpenCL driver. Add one from any directory with --driver PATH.
Without root, `clscope drivers install pocl` installs PoCL in your data directory.";
