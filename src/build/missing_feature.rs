//! Attributes a build failure to a missing device feature, using `assets/build/rules.yaml`.

use std::sync::LazyLock;

use regex::Regex;
use serde::Deserialize;

use super::{BuildArtifact, CompilerOutput, Diagnostic, DiagnosticSeverity};
use crate::devices::DeviceInfo;
use crate::{opencl, text};

#[derive(Clone, Debug, PartialEq)]
pub enum Requirement {
    /// Any one of these extensions or OpenCL C features.
    Extension(Vec<String>),
    LanguageVersion((u32, u32)),
    LocalMemory(u64),
    /// A build option. Driver support for it cannot be queried.
    BuildOption(String),
    /// A change to the source or the options, in full sentences.
    Advice(String),
}

impl Requirement {
    fn is_part_of_opencl_c_2(&self) -> bool {
        match self {
            Self::Extension(names) => names.iter().all(|name| name.starts_with("__opencl_c_")),
            Self::LanguageVersion(version) => *version == (2, 0),
            _ => false,
        }
    }

    /// Returns `None` if only a build can determine this.
    pub fn is_met_by(&self, device: &DeviceInfo) -> Option<bool> {
        match self {
            Self::Extension(names) => Some(names.iter().any(|name| has_feature(device, name))),
            Self::LanguageVersion(version) => Some(supports_language_version(device, *version)),
            Self::LocalMemory(bytes) => Some(device.capabilities.local_memory_bytes >= *bytes),
            Self::BuildOption(_) | Self::Advice(_) => None,
        }
    }
}

fn get_language_version(device: &DeviceInfo) -> (u32, u32) {
    opencl::extract_version(device.properties.get_text("CL_DEVICE_OPENCL_C_VERSION"))
}

fn has_feature(device: &DeviceInfo, name: &str) -> bool {
    let features = device
        .properties
        .get_name_list("CL_DEVICE_OPENCL_C_FEATURES");
    let is_listed = features
        .iter()
        .any(|feature| feature.split(' ').next() == Some(name));
    // OpenCL C 2.0 includes, without listing them, the features that 3.0 made optional.
    let is_implied = features.is_empty()
        && get_language_version(device) >= (2, 0)
        && name.starts_with("__")
        && !name.contains("subgroups");
    device.capabilities.has_extension(name) || is_listed || is_implied
}

fn supports_language_version(device: &DeviceInfo, version: (u32, u32)) -> bool {
    let versions = device
        .properties
        .get_name_list("CL_DEVICE_OPENCL_C_ALL_VERSIONS");
    // Intel's GPU driver lists only 1.2 and 3.0, and accepts 2.0 too.
    if version == (2, 0)
        && device.get_driver_family() == "intel"
        && has_feature(device, "__opencl_c_generic_address_space")
    {
        true
    } else if versions.is_empty() {
        get_language_version(device) >= version
    } else {
        versions
            .iter()
            .any(|name| opencl::extract_version(name) == version)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct MissingFeature {
    description: String,
    pub requirement: Requirement,
}

impl MissingFeature {
    /// Formats the explanation. `capable_ids` are the devices that meet the requirement.
    pub fn format_explanation(&self, device: &DeviceInfo, capable_ids: &[&str]) -> String {
        let feature = &self.description;
        let reason = match &self.requirement {
            Requirement::Extension(names) => format!(
                "The source needs {feature} ({}), which this device does not support.",
                names.join(" or ")
            ),
            Requirement::LanguageVersion((major, minor)) => {
                format!(
                    "The source needs {feature} ({major}.{minor}), \
                     which this device does not support."
                )
            }
            Requirement::LocalMemory(bytes) => {
                let required = text::format_bytes(*bytes);
                let available = text::format_bytes(device.capabilities.local_memory_bytes);
                format!("A kernel needs {feature}: {required} required, {available} available.")
            }
            Requirement::Advice(advice) => return advice.clone(),
            Requirement::BuildOption(option) => {
                format!("This driver does not support {feature}: {option}.")
            }
        };
        match (capable_ids, &self.requirement) {
            ([], Requirement::BuildOption(_)) => {
                format!("{reason} No other device has built with this option.")
            }
            ([], _) => format!("{reason} No device supports this feature."),
            (_, Requirement::BuildOption(_)) => {
                format!("{reason} Supported on {}.", capable_ids.join(", "))
            }
            _ => format!("{reason} Available on {}.", capable_ids.join(", ")),
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FeatureRule {
    description: String,
    #[serde(rename = "error")]
    error_pattern: Option<String>,
    #[serde(rename = "log")]
    log_pattern: Option<String>,
    #[serde(with = "serde_yaml::with::singleton_map")]
    #[serde(rename = "requires")]
    requirement: RequirementTemplate,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum RequirementTemplate {
    Extension(String),
    Language(String),
    LocalMemory(String),
    Option(String),
    Advice(String),
}

const RULES_YAML: &str = include_str!("../../assets/build/rules.yaml");

static FEATURE_RULES: LazyLock<Vec<(Regex, FeatureRule)>> = LazyLock::new(|| {
    let rules: Vec<FeatureRule> =
        crate::yaml::parse_embedded("rules.yaml", RULES_YAML).unwrap_or_default();
    rules
        .into_iter()
        .filter_map(|rule| {
            Some((
                Regex::new(rule.error_pattern.as_ref().or(rule.log_pattern.as_ref())?).ok()?,
                rule,
            ))
        })
        .collect()
});

/// `artifact` is present if the build succeeded. A kernel may then still exceed local memory.
pub fn find_missing_feature(
    flags: &[String],
    compiler_output: &CompilerOutput,
    artifact: Option<&BuildArtifact>,
    device: &DeviceInfo,
) -> Option<MissingFeature> {
    let is_missing = |feature: &MissingFeature| feature.requirement.is_met_by(device) != Some(true);
    if let Some(artifact) = artifact {
        let kernels = artifact.kernels.iter();
        let feature = MissingFeature {
            description: "more local memory to launch".into(),
            requirement: Requirement::LocalMemory(
                kernels.filter_map(|kernel| kernel.local_bytes).max()?,
            ),
        };
        return is_missing(&feature).then_some(feature);
    }
    let errors: Vec<String> = compiler_output
        .diagnostics
        .iter()
        .filter(|diagnostic| diagnostic.severity == DiagnosticSeverity::Error)
        .map(join_message_and_excerpt)
        .collect();
    let match_rule = |(pattern, rule): &(Regex, FeatureRule)| {
        let inputs = if rule.error_pattern.is_some() {
            &errors
        } else {
            std::slice::from_ref(&compiler_output.log)
        };
        let captures = inputs.iter().find_map(|input| pattern.captures(input))?;
        let first_group = captures.get(1).map_or("", |group| group.as_str());
        Some(MissingFeature {
            description: rule.description.clone(),
            requirement: rule.requirement.substitute_variables(first_group, flags)?,
        })
    };
    let (missing_features, supported_features): (Vec<_>, Vec<_>) = FEATURE_RULES
        .iter()
        .filter_map(match_rule)
        .partition(is_missing);
    missing_features.into_iter().next().or_else(|| {
        let feature = supported_features
            .into_iter()
            .find(|feature| feature.requirement.is_part_of_opencl_c_2())?;
        let language_flag = flags.iter().rfind(|flag| flag.starts_with("-cl-std="));
        let is_older_language = language_flag.is_none_or(|flag| flag.starts_with("-cl-std=CL1"));
        let advice = format!(
            "The source needs {}. Add -cl-std=CL2.0: this driver's default is OpenCL C 1.2.",
            feature.description
        );
        (is_older_language && supports_language_version(device, (2, 0))).then_some(MissingFeature {
            requirement: Requirement::Advice(advice),
            ..feature
        })
    })
}

fn join_message_and_excerpt(diagnostic: &Diagnostic) -> String {
    let location = diagnostic.location.as_ref();
    let excerpt = location.and_then(|location| location.source_excerpt.as_deref());
    format!("{}\n{}", diagnostic.message, excerpt.unwrap_or(""))
}

impl RequirementTemplate {
    /// Replaces `$1` and `$flags`. Returns `None` if the result does not parse.
    fn substitute_variables(&self, first_group: &str, flags: &[String]) -> Option<Requirement> {
        let expand = |template: &str| template.replace("$1", first_group);
        Some(match self {
            Self::Extension(names) => {
                Requirement::Extension(expand(names).split(' ').map(Into::into).collect())
            }
            Self::Language(version) => {
                Requirement::LanguageVersion(opencl::parse_version(&expand(version))?)
            }
            Self::LocalMemory(bytes) => Requirement::LocalMemory(parse_number(&expand(bytes))?),
            Self::Advice(advice) => Requirement::Advice(expand(advice)),
            Self::Option(option) => {
                Requirement::BuildOption(expand(option).replace("$flags", &flags.join(" or ")))
            }
        })
    }
}

fn parse_number(number: &str) -> Option<u64> {
    number
        .strip_prefix("0x")
        .map_or_else(|| number.parse(), |hex| u64::from_str_radix(hex, 16))
        .ok()
}

#[cfg(test)]
mod tests {
    use super::super::log;
    use super::*;
    use crate::opencl::DeviceKind;

    fn find_requirement(log: &str, extensions: &[&str]) -> Option<Requirement> {
        let mut device = crate::testing::make_device_info("Any", "1", DeviceKind::Gpu, "any");
        device.capabilities.extensions = extensions.iter().map(|name| name.to_string()).collect();
        find_device_requirement(log, &[], &device)
    }

    fn find_device_requirement(
        log: &str,
        flags: &[String],
        device: &DeviceInfo,
    ) -> Option<Requirement> {
        let to_diagnostic = |message: log::LogMessage| Diagnostic {
            severity: message.severity,
            location: None,
            message: message.text,
            notes: vec![],
        };
        let compiler_output = CompilerOutput {
            log: log.into(),
            diagnostics: log::parse_log(log).into_iter().map(to_diagnostic).collect(),
        };
        find_missing_feature(flags, &compiler_output, None, device)
            .map(|feature| feature.requirement)
    }

    fn require_extensions(names: &str) -> Option<Requirement> {
        Some(Requirement::Extension(
            names.split(' ').map(Into::into).collect(),
        ))
    }

    #[test]
    fn every_rule_compiles() {
        assert_eq!(
            FEATURE_RULES.len(),
            RULES_YAML.matches("\n- description:").count()
        );
    }

    #[test]
    fn maps_a_mangled_atomic_to_its_extension() {
        let log = "1:4:9: warning: unused variable\n\
                   error: undefined reference to `_Z12atom_cmpxchgPVU3AS1mmm()'";
        assert_eq!(
            find_requirement(log, &[]),
            require_extensions("cl_khr_int64_base_atomics")
        );
        assert_eq!(find_requirement(log, &["cl_khr_int64_base_atomics"]), None);
    }

    #[test]
    fn detects_each_requirement_kind() {
        assert_eq!(
            find_requirement("error: Double type is not supported on this platform.", &[]),
            require_extensions("cl_khr_fp64 cl_amd_fp64")
        );
        assert_eq!(
            find_requirement(
                "1:2:3: error: declaring variable of type '__private half' is not allowed",
                &[]
            ),
            require_extensions("cl_khr_fp16")
        );
        assert_eq!(
            find_requirement(
                "Build option -cl-std specified OpenCL C version 2.0,but device",
                &[]
            ),
            Some(Requirement::LanguageVersion((2, 0)))
        );
        assert_eq!(
            find_requirement(
                "ptxas error   : Entry function 'k' uses too much shared data \
                 (0x100000 bytes, 0x38c00 max)",
                &[]
            ),
            Some(Requirement::LocalMemory(1 << 20))
        );
        assert_eq!(
            find_requirement("Unrecognized build options: -cl-x", &[]),
            Some(Requirement::BuildOption("-cl-x".into()))
        );
    }

    #[test]
    fn explains_messages_of_gpu_drivers() {
        assert_eq!(
            find_requirement("Size of SLM (160000) larger than available (65536)", &[]),
            Some(Requirement::LocalMemory(160_000))
        );
        assert_eq!(
            find_requirement("Invalid option: -x", &[]),
            Some(Requirement::BuildOption("-x".into()))
        );
        for (log, expected_text) in [
            (
                "lld: error: undefined hidden symbol: f",
                "If `f` is defined with plain `inline`",
            ),
            (
                "<source>:3:9: error: expected ')'\n<built-in>:2:11: note: expanded from here\n#define M 4",
                "the expansion of `M`",
            ),
        ] {
            let requirement = find_requirement(log, &[]);
            assert!(
                matches!(&requirement, Some(Requirement::Advice(advice)) if advice.contains(expected_text)),
                "{requirement:?}"
            );
        }
    }

    #[test]
    fn suggests_the_language_option_only_if_it_is_missing_and_supported() {
        let find_for_version = |version: &str, flags: &[String]| {
            let mut device = crate::testing::make_device_info("AMD", "1", DeviceKind::Gpu, "any");
            let value = crate::devices::PropertyValue::Text(format!("OpenCL C {version}"));
            device
                .properties
                .0
                .insert("CL_DEVICE_OPENCL_C_VERSION".into(), value.into());
            find_device_requirement(
                "1:1:2: error: unknown type name 'atomic_int'",
                flags,
                &device,
            )
        };
        assert!(
            matches!(find_for_version("2.0", &[]), Some(Requirement::Advice(advice)) if advice.contains("Add -cl-std=CL2.0"))
        );
        assert_eq!(find_for_version("2.0", &["-cl-std=CL2.0".into()]), None);
        assert_eq!(
            find_for_version("1.2", &[]),
            Some(Requirement::LanguageVersion((2, 0)))
        );
    }

    #[test]
    fn ignores_undeclared_identifiers() {
        assert_eq!(
            find_requirement(
                "1:2:3: error: use of undeclared identifier 'half_width'",
                &[]
            ),
            None
        );
        assert_eq!(
            find_requirement(
                "1:2:3: error: use of undeclared identifier 'double_it'",
                &[]
            ),
            None
        );
    }
}
