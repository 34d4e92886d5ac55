//! A fake system for the doctor's tests, under a temporary root directory.

use std::fs;

use tempfile::TempDir;

use super::*;
use crate::devices::{PlatformInfo, PropertyValue};
use crate::opencl::DeviceKind::{self, Cpu};

/// The severity and code of each finding, and their text without the root directory.
pub type FindingSummary = (Vec<(Severity, String)>, String);

pub struct FakeSystem {
    root_directory: TempDir,
    pub environment_variables: Vec<(&'static str, String)>,
    pub load_results: Vec<DriverLoadResult>,
}

impl FakeSystem {
    /// Debian with PoCL. A non-empty device node counts as inaccessible, since root can open any
    /// file.
    pub fn new() -> Self {
        let mut system = Self {
            root_directory: tempfile::tempdir().unwrap(),
            environment_variables: Vec::new(),
            load_results: Vec::new(),
        };
        system.write_file(
            "etc/os-release",
            "NAME=\"Mint\"\nID=linuxmint\nID_LIKE=\"debian other\"\n",
        );
        system.environment_variables.push((
            "OPENCL_VENDOR_PATH",
            system
                .resolve_path("etc/OpenCL/vendors")
                .display()
                .to_string(),
        ));
        system.add_driver("pocl", "libpocl.so.2", Some((Cpu, 0)));
        system
    }

    pub fn resolve_path(&self, name: &str) -> PathBuf {
        self.root_directory.path().join(name)
    }

    pub fn write_file(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.resolve_path(name).parent().unwrap()).unwrap();
        fs::write(self.resolve_path(name), content).unwrap();
    }

    pub fn add_library(&self, name: &str, soname: &str) {
        self.write_file(name, fs::read("/bin/true").unwrap());
        crate::os::create_symlink(
            self.resolve_path(name),
            self.resolve_path(name).with_file_name(soname),
        )
        .unwrap();
    }

    pub fn add_pci_gpu(&self, address: &str, vendor_id: u32, kernel_module: &str) {
        let directory = format!("sys/bus/pci/devices/{address}");
        for (name, value) in [
            ("class", 0x03_0200),
            ("vendor", vendor_id),
            ("device", 0x2330),
        ] {
            self.write_file(&format!("{directory}/{name}"), format!("{value:#x}\n"));
        }
        crate::os::create_symlink(
            format!("../../drivers/{kernel_module}"),
            self.resolve_path(&directory).join("driver"),
        )
        .unwrap();
    }

    /// Registers a driver that loads. `device` is the kind and PCI vendor of its device, if any.
    pub fn add_driver(&mut self, name: &str, soname: &str, device: Option<(DeviceKind, u32)>) {
        let file = format!("etc/OpenCL/vendors/{name}.icd");
        self.write_file(&file, format!("{soname}\n"));
        let mut info = crate::testing::make_device_info(
            name,
            "1.0",
            device.map_or(Cpu, |(kind, _)| kind),
            "chip",
        );
        let vendor = PropertyValue::Number(device.map_or(0, |(_, vendor)| vendor.into()));
        info.properties
            .0
            .insert("CL_DEVICE_VENDOR_ID".into(), vendor.into());
        let properties = info.properties.clone();
        let devices = Vec::from_iter(device.map(|_| info));
        self.load_results.push(DriverLoadResult {
            driver: Driver::from_file(&self.resolve_path(&file)),
            outcome: Some(if device.is_some() {
                Outcome::Ok
            } else {
                Outcome::Unsupported
            }),
            message: String::new(),
            driver_output: String::new(),
            listing: DriverListing {
                library_path: soname.into(),
                platforms: vec![PlatformInfo {
                    properties,
                    devices,
                    listing_error: None,
                }],
            },
            device_ids: Vec::from_iter(device.map(|(kind, _)| format!("{name}-1.0/{kind}"))),
            is_registered: false,
        });
    }

    pub fn build_context(&self) -> DoctorContext {
        let variables = self
            .environment_variables
            .iter()
            .map(|(name, value)| (name.to_string(), value.clone()))
            .collect();
        let is_accessible = |node: &Path| node.is_file() && node.metadata().unwrap().len() == 0;
        let input = DoctorInput {
            loader: Some(Ok(LoaderInfo::default())),
            load_results: self.load_results.clone(),
            has_system_drivers: true,
            program_path: None,
        };
        DoctorContext::new(
            SystemReader {
                root_directory: self.root_directory.path().into(),
                environment_variables: variables,
                is_accessible,
            },
            input,
        )
    }

    pub fn run_checks(&self) -> FindingSummary {
        self.summarize_findings(self.build_context().run_checks().findings)
    }

    pub fn summarize_findings(&self, findings: Vec<Finding>) -> FindingSummary {
        assert!(
            findings
                .iter()
                .all(|finding| !finding.evidence.is_empty() && !finding.fix.is_empty()),
            "{findings:?}"
        );
        let text: String = findings
            .iter()
            .map(|finding| {
                let evidence = finding.evidence.join("\n");
                format!("{}\n{evidence}\n{}\n", finding.message, finding.fix)
            })
            .collect();
        let codes = findings
            .into_iter()
            .map(|finding| (finding.severity, finding.code))
            .collect();
        (
            codes,
            text.replace(self.root_directory.path().to_str().unwrap(), ""),
        )
    }
}

#[track_caller]
pub fn assert_findings(
    (codes, text): FindingSummary,
    expected_codes: &[(Severity, &str)],
    expected_substrings: &[&str],
) {
    assert_eq!(
        codes
            .iter()
            .map(|(severity, code)| (*severity, &**code))
            .collect::<Vec<_>>(),
        expected_codes,
        "{text}"
    );
    for substring in expected_substrings {
        assert!(
            text.contains(substring),
            "expected `{substring}` in:\n{text}"
        );
    }
}
