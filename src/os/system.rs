//! Read-only access to the system information that `doctor` needs, under a replaceable root
//! directory.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use rustix::fs::Access;

use crate::text;

/// Overrides the root directory `/`.
const ROOT_VARIABLE: &str = "CLSCOPE_ROOT";

pub const NVIDIA_VENDOR_ID: u32 = 0x10de;
pub const AMD_VENDOR_ID: u32 = 0x1002;
pub const INTEL_VENDOR_ID: u32 = 0x8086;

pub struct SystemReader {
    pub root_directory: PathBuf,
    pub environment_variables: BTreeMap<String, String>,
    /// Whether this user can read and write a path. It uses `access(2)`, because group membership
    /// ignores ACLs.
    pub is_accessible: fn(&Path) -> bool,
}

/// A GPU or an accelerator on the PCI bus.
#[derive(Clone, Debug)]
pub struct PciDevice {
    pub address: String,
    pub vendor_id: u32,
    pub device_id: u32,
    /// The kernel module that is bound to it.
    pub kernel_module: Option<String>,
}

/// A device node that this user cannot open.
#[derive(Clone, Debug)]
pub struct DeviceNode {
    pub path: PathBuf,
    pub vendor_id: u32,
    pub permission_mode: u32,
    pub group_name: String,
}

/// In the order of the package lists in `assets/doctor`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PackageManager {
    Apt,
    Dnf,
    Pacman,
}

impl SystemReader {
    pub fn from_environment() -> Self {
        let to_lossy_string = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
        Self {
            root_directory: std::env::var_os(ROOT_VARIABLE)
                .filter(|root| !root.is_empty())
                .unwrap_or("/".into())
                .into(),
            environment_variables: std::env::vars_os()
                .map(|(name, value)| (to_lossy_string(name), to_lossy_string(value)))
                .collect(),
            is_accessible: |path| {
                rustix::fs::access(path, Access::READ_OK | Access::WRITE_OK).is_ok()
            },
        }
    }

    pub fn join_root(&self, path: impl AsRef<Path>) -> PathBuf {
        self.root_directory
            .join(path.as_ref().strip_prefix("/").unwrap_or(path.as_ref()))
    }

    /// Resolves an executable given as a path, or as a name in the working directory or on `PATH`.
    pub fn find_executable(&self, program: &Path) -> PathBuf {
        let is_bare_name = program.parent() == Some(Path::new(""));
        let search_path = match self.get_variable("PATH") {
            Some(search_path) if is_bare_name && !program.is_file() => search_path,
            _ => "",
        };
        let path_match = search_path
            .split(':')
            .map(|directory| Path::new(directory).join(program))
            .find(|path| is_executable(path));
        let path = path_match.unwrap_or(program.into());
        std::path::absolute(&path).unwrap_or(path)
    }

    /// An empty variable counts as unset.
    pub fn get_variable(&self, name: &str) -> Option<&str> {
        self.environment_variables
            .get(name)
            .map(String::as_str)
            .filter(|value| !value.is_empty())
    }

    /// The content of a small text file. Empty on error.
    pub fn read_text(&self, path: impl AsRef<Path>) -> String {
        text::read_text(&self.join_root(path), ByteSize::mib(4)).unwrap_or_default()
    }

    /// The sorted entry names of `directory`.
    pub fn list_directory(&self, directory: &str) -> Vec<String> {
        let entries = fs::read_dir(self.join_root(directory))
            .into_iter()
            .flatten()
            .flatten();
        let mut entry_names: Vec<String> = entries
            .map(|entry| entry.file_name().to_string_lossy().into())
            .collect();
        entry_names.sort();
        entry_names
    }

    fn read_hex_attribute(&self, path: String) -> Option<u32> {
        u32::from_str_radix(self.read_text(path).trim().trim_start_matches("0x"), 16).ok()
    }

    /// Reads only attributes that the kernel caches, so a suspended GPU is not resumed.
    pub fn list_pci_devices(&self) -> Vec<PciDevice> {
        const DISPLAY_CLASS: u32 = 0x03;
        const ACCELERATOR_CLASS: u32 = 0x12;
        let directory = "/sys/bus/pci/devices";
        let read_card = |address: String| {
            let read_hex_attribute =
                |name: &str| self.read_hex_attribute(format!("{directory}/{address}/{name}"));
            read_hex_attribute("class")
                .filter(|class| matches!(class >> 16, DISPLAY_CLASS | ACCELERATOR_CLASS))?;
            let module =
                fs::read_link(self.join_root(format!("{directory}/{address}/driver"))).ok();
            let module = module.and_then(|link| Some(link.file_name()?.to_string_lossy().into()));
            Some(PciDevice {
                vendor_id: read_hex_attribute("vendor")?,
                device_id: read_hex_attribute("device").unwrap_or(0),
                kernel_module: module,
                address,
            })
        };
        self.list_directory(directory)
            .into_iter()
            .filter_map(read_card)
            .collect()
    }

    pub fn list_inaccessible_nodes(&self) -> Vec<DeviceNode> {
        let is_nvidia = |name: &str| {
            let is_number = |suffix: &str| suffix.parse::<u32>().is_ok();
            name.strip_prefix("nvidia")
                .is_some_and(|suffix| ["ctl", "-uvm"].contains(&suffix) || is_number(suffix))
        };
        let nvidia = self
            .list_directory("/dev")
            .into_iter()
            .filter(|name| is_nvidia(name))
            .map(|name| (name, NVIDIA_VENDOR_ID));
        let render = self
            .list_directory("/dev/dri")
            .into_iter()
            .filter(|name| name.starts_with("renderD"))
            .map(|name| {
                (
                    format!("dri/{name}"),
                    self.read_hex_attribute(format!("/sys/class/drm/{name}/device/vendor"))
                        .unwrap_or(0),
                )
            });
        let groups = self.read_text("/etc/group");
        let describe_if_inaccessible = |(name, vendor): (String, u32)| {
            let path = Path::new("/dev").join(name);
            let rooted_path = self.join_root(&path);
            let metadata = rooted_path.metadata().ok()?;
            if (self.is_accessible)(&rooted_path) {
                return None;
            }
            let group_id = metadata.gid().to_string();
            let line = groups
                .lines()
                .find(|line| line.split(':').nth(2) == Some(&group_id));
            let group = line
                .and_then(|line| line.split(':').next())
                .unwrap_or(&group_id)
                .into();
            Some(DeviceNode {
                path,
                vendor_id: vendor,
                permission_mode: metadata.mode() & 0o777,
                group_name: group,
            })
        };
        nvidia
            .chain(render)
            .chain([("kfd".into(), AMD_VENDOR_ID)])
            .filter_map(describe_if_inaccessible)
            .collect()
    }

    /// For example "580.178.04". The open and proprietary modules format the line differently.
    pub fn read_nvidia_module_version(&self) -> Option<String> {
        let is_version = |token: &&str| {
            token.contains('.') && token.split('.').all(|part| part.parse::<u32>().is_ok())
        };
        self.read_text("/proc/driver/nvidia/version")
            .lines()
            .next()?
            .split_whitespace()
            .find(is_version)
            .map(Into::into)
    }

    /// The values of `ID` and then `ID_LIKE` in `/etc/os-release`.
    pub fn read_distribution_ids(&self) -> Vec<String> {
        let release = self.read_text("/etc/os-release");
        let values =
            ["ID=", "ID_LIKE="].map(|key| release.lines().find_map(|line| line.strip_prefix(key)));
        values
            .into_iter()
            .flatten()
            .flat_map(|value| value.trim_matches(['"', '\'']).split(' '))
            .map(Into::into)
            .collect()
    }

    /// The major number of `VERSION_ID` in `/etc/os-release`.
    pub fn read_distribution_version(&self) -> Option<u32> {
        let release = self.read_text("/etc/os-release");
        let value = release
            .lines()
            .find_map(|line| line.strip_prefix("VERSION_ID="))?;
        value
            .trim_matches(['"', '\''])
            .split('.')
            .next()?
            .parse()
            .ok()
    }

    /// For example "6.1.0-28-amd64".
    pub fn read_linux_version(&self) -> Option<String> {
        self.read_text("/proc/sys/kernel/osrelease")
            .lines()
            .next()
            .map(Into::into)
    }

    pub fn detect_package_manager(&self) -> Option<PackageManager> {
        self.read_distribution_ids()
            .iter()
            .find_map(|name| match name.as_str() {
                "debian" | "ubuntu" => Some(PackageManager::Apt),
                "fedora" | "rhel" => Some(PackageManager::Dnf),
                "arch" => Some(PackageManager::Pacman),
                _ => None,
            })
    }
}

/// Whether `path` is a regular file with any execute bit set.
pub fn is_executable(path: &Path) -> bool {
    path.metadata()
        .is_ok_and(|metadata| metadata.is_file() && metadata.mode() & 0o111 != 0)
}
