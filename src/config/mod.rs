//! Settings: the embedded defaults, overridden by the user's file.

mod keys;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytesize::ByteSize;
use serde::{Deserialize, Deserializer};

use crate::os::paths;
use crate::target::{CompilerPaths, Target};
use crate::{text, yaml};

const DEFAULT_SETTINGS_YAML: &str = include_str!("../../config/default.yaml");

/// The minimum sampling interval. CPU load is not meaningful over a shorter one.
pub const MIN_REFRESH_INTERVAL: Duration = Duration::from_millis(250);
const MAX_REFRESH_INTERVAL: Duration = Duration::from_secs(60);
const MAX_DURATION: Duration = Duration::from_secs(365 * 24 * 3600);
const MIN_MEMORY_LIMIT: ByteSize = ByteSize::mib(16);

#[derive(Debug, thiserror::Error)]
pub enum SettingsError {
    #[error(transparent)]
    File(#[from] yaml::YamlError),
    #[error("the embedded default.yaml is missing a required setting")]
    IncompleteDefaults,
}

/// An invalid value of a setting or a command-line option.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SettingValueError {
    #[error("invalid duration `{input}`: expected a number with a unit, such as 500ms, 30s or 5m")]
    InvalidDuration { input: String },
    #[error("duration `{input}` is not between 1ns and a year")]
    DurationOutOfRange { input: String },
    #[error("refresh interval `{input}` is not between 250ms and 1m")]
    RefreshOutOfRange { input: String },
    #[error("invalid size `{input}`: expected a value such as 512MiB or 4GiB")]
    InvalidSize { input: String },
    #[error(
        "size `{input}` is below {}; specify a unit, as in 512MiB",
        text::format_bytes(MIN_MEMORY_LIMIT.as_u64())
    )]
    SizeTooSmall { input: String },
    #[error("invalid colour mode `{input}`: expected auto, none, 16 or 256")]
    InvalidColourMode { input: String },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub driver_entries: Vec<DriverEntry>,
    pub uses_system_drivers: bool,
    /// Whether the drivers of `clscope drivers install` are loaded. Not a key of the file.
    pub uses_installed_drivers: bool,
    pub targets: Vec<Target>,
    pub compiler_paths: CompilerPaths,
    pub load_timeout: Duration,
    pub timeout: Duration,
    pub memory_limit: ByteSize,
    pub uses_build_cache: bool,
    pub idle_timeout: Duration,
    pub is_history_enabled: bool,
    pub is_race_check_enabled: bool,
    pub refresh_interval: Duration,
    pub theme_name: String,
    /// Overrides of the theme's colours, by role.
    pub colour_overrides: BTreeMap<String, String>,
    pub colour_mode: ColourMode,
    pub uses_ascii: bool,
    pub is_mouse_enabled: bool,
    /// The path of the settings file, which need not exist.
    pub file_path: Option<PathBuf>,
    /// The key bindings, by action name.
    pub key_bindings: BTreeMap<String, Vec<String>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ColourMode {
    Auto,
    None,
    Ansi16,
    Ansi256,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a driver such as `path: /opt/pocl`")]
pub struct DriverEntry {
    pub path: PathBuf,
    pub label: Option<String>,
    #[serde(default)]
    #[serde(rename = "env")]
    pub environment_variables: BTreeMap<String, String>,
}

/// The content of one settings file. Every setting is optional.
#[derive(Default, Deserialize)]
#[serde(
    default,
    deny_unknown_fields,
    expecting = "settings such as `timeout: 30s`"
)]
struct PartialSettings {
    #[serde(rename = "drivers")]
    driver_entries: Option<Vec<DriverEntry>>,
    #[serde(rename = "system_drivers")]
    uses_system_drivers: Option<bool>,
    targets: Option<Vec<Target>>,
    #[serde(rename = "comgr")]
    comgr_path: Option<PathBuf>,
    #[serde(rename = "ocloc")]
    ocloc_path: Option<PathBuf>,
    #[serde(deserialize_with = "deserialize_duration")]
    load_timeout: Option<Duration>,
    #[serde(deserialize_with = "deserialize_duration")]
    timeout: Option<Duration>,
    #[serde(deserialize_with = "deserialize_size")]
    memory_limit: Option<ByteSize>,
    #[serde(rename = "build_cache")]
    uses_build_cache: Option<bool>,
    #[serde(deserialize_with = "deserialize_duration")]
    idle_timeout: Option<Duration>,
    #[serde(rename = "history")]
    is_history_enabled: Option<bool>,
    #[serde(rename = "race_check")]
    is_race_check_enabled: Option<bool>,
    #[serde(deserialize_with = "deserialize_refresh_interval")]
    #[serde(rename = "refresh")]
    refresh_interval: Option<Duration>,
    #[serde(rename = "theme")]
    theme_name: Option<String>,
    #[serde(rename = "palette")]
    colour_overrides: BTreeMap<String, String>,
    #[serde(deserialize_with = "deserialize_colour_mode", alias = "colors")]
    #[serde(rename = "colours")]
    colour_mode: Option<ColourMode>,
    #[serde(rename = "ascii")]
    uses_ascii: Option<bool>,
    #[serde(rename = "mouse")]
    is_mouse_enabled: Option<bool>,
    #[serde(rename = "keys")]
    key_bindings: BTreeMap<String, Vec<String>>,
}

impl Settings {
    /// Reads `file_path`, which must exist. With `None`, reads the default settings file if it
    /// exists.
    pub fn load(file_path: Option<&Path>) -> Result<Self, SettingsError> {
        let default_path =
            paths::get_config_directory().map(|directory| directory.join("config.yaml"));
        let Some(path) = file_path
            .map(Path::to_owned)
            .or(default_path.clone().filter(|path| path.exists()))
        else {
            return Ok(Self {
                file_path: default_path,
                ..Self::load_defaults()?
            });
        };
        let mut user_settings: PartialSettings =
            yaml::read_file::<Option<PartialSettings>>(&path)?.unwrap_or_default();
        let directory = std::path::absolute(&path)
            .ok()
            .and_then(|path| Some(path.parent()?.to_owned()));
        let driver_entries = user_settings.driver_entries.iter_mut().flatten();
        let configured_paths = driver_entries
            .map(|driver| &mut driver.path)
            .chain(&mut user_settings.comgr_path)
            .chain(&mut user_settings.ocloc_path);
        for path in configured_paths {
            *path = paths::resolve_path(directory.as_deref().unwrap_or(Path::new("/")), path);
        }
        Ok(Self {
            file_path: Some(path),
            ..Self::merge_with_defaults(user_settings)?
        })
    }

    pub fn load_defaults() -> Result<Self, SettingsError> {
        Self::merge_with_defaults(PartialSettings::default())
    }

    fn merge_with_defaults(user_settings: PartialSettings) -> Result<Self, SettingsError> {
        let defaults: PartialSettings =
            yaml::parse_embedded("default.yaml", DEFAULT_SETTINGS_YAML)?;
        let merge_fields = || {
            Some(Self {
                driver_entries: user_settings.driver_entries.or(defaults.driver_entries)?,
                uses_system_drivers: user_settings
                    .uses_system_drivers
                    .or(defaults.uses_system_drivers)?,
                uses_installed_drivers: true,
                targets: user_settings.targets.or(defaults.targets)?,
                compiler_paths: CompilerPaths {
                    comgr: user_settings.comgr_path,
                    ocloc: user_settings.ocloc_path,
                },
                load_timeout: user_settings.load_timeout.or(defaults.load_timeout)?,
                timeout: user_settings.timeout.or(defaults.timeout)?,
                memory_limit: user_settings.memory_limit.or(defaults.memory_limit)?,
                uses_build_cache: user_settings
                    .uses_build_cache
                    .or(defaults.uses_build_cache)?,
                idle_timeout: user_settings.idle_timeout.or(defaults.idle_timeout)?,
                is_history_enabled: user_settings
                    .is_history_enabled
                    .or(defaults.is_history_enabled)?,
                is_race_check_enabled: user_settings
                    .is_race_check_enabled
                    .or(defaults.is_race_check_enabled)?,
                refresh_interval: user_settings
                    .refresh_interval
                    .or(defaults.refresh_interval)?,
                theme_name: user_settings.theme_name.or(defaults.theme_name)?,
                colour_overrides: user_settings.colour_overrides,
                colour_mode: user_settings.colour_mode.or(defaults.colour_mode)?,
                uses_ascii: user_settings.uses_ascii.or(defaults.uses_ascii)?,
                is_mouse_enabled: user_settings
                    .is_mouse_enabled
                    .or(defaults.is_mouse_enabled)?,
                file_path: None,
                key_bindings: keys::merge_bindings(
                    defaults.key_bindings,
                    user_settings.key_bindings,
                ),
            })
        };
        merge_fields().ok_or(SettingsError::IncompleteDefaults)
    }
}

/// Parses a timeout or a time budget, such as `30s`.
pub fn parse_duration(input: &str) -> Result<Duration, SettingValueError> {
    // Lower-cased, since `humantime` parses "5M" as five months.
    match humantime::parse_duration(input.trim().to_lowercase().as_str()) {
        Ok(duration) if !duration.is_zero() && duration <= MAX_DURATION => Ok(duration),
        Ok(_) => Err(SettingValueError::DurationOutOfRange {
            input: input.into(),
        }),
        Err(_) => Err(SettingValueError::InvalidDuration {
            input: input.into(),
        }),
    }
}

/// Parses a memory limit, such as `4GiB`.
pub fn parse_memory_limit(input: &str) -> Result<ByteSize, SettingValueError> {
    match input.trim().parse::<ByteSize>() {
        Ok(size) if size >= MIN_MEMORY_LIMIT => Ok(size),
        Ok(_) => Err(SettingValueError::SizeTooSmall {
            input: input.into(),
        }),
        Err(_) => Err(SettingValueError::InvalidSize {
            input: input.into(),
        }),
    }
}

fn parse_refresh_interval(input: &str) -> Result<Duration, SettingValueError> {
    let interval = parse_duration(input)?;
    if !(MIN_REFRESH_INTERVAL..=MAX_REFRESH_INTERVAL).contains(&interval) {
        return Err(SettingValueError::RefreshOutOfRange {
            input: input.into(),
        });
    }
    Ok(interval)
}

fn parse_colour_mode(input: &str) -> Result<ColourMode, SettingValueError> {
    match input.trim().to_lowercase().as_str() {
        "auto" => Ok(ColourMode::Auto),
        "none" => Ok(ColourMode::None),
        "16" => Ok(ColourMode::Ansi16),
        "256" => Ok(ColourMode::Ansi256),
        _ => Err(SettingValueError::InvalidColourMode {
            input: input.into(),
        }),
    }
}

fn deserialize_duration<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Duration>, D::Error> {
    yaml::deserialize_scalar(deserializer, parse_duration).map(Some)
}

fn deserialize_refresh_interval<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Duration>, D::Error> {
    yaml::deserialize_scalar(deserializer, parse_refresh_interval).map(Some)
}

fn deserialize_colour_mode<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<ColourMode>, D::Error> {
    yaml::deserialize_scalar(deserializer, parse_colour_mode).map(Some)
}

fn deserialize_size<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<ByteSize>, D::Error> {
    yaml::deserialize_scalar(deserializer, parse_memory_limit).map(Some)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load_settings_from_bytes(content: &[u8]) -> Result<Settings, SettingsError> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, content).unwrap();
        Settings::load(Some(file.path()))
    }

    fn get_load_error(content: &[u8]) -> String {
        load_settings_from_bytes(content).unwrap_err().to_string()
    }

    #[test]
    fn empty_file_yields_defaults() {
        assert_eq!(
            Settings {
                file_path: None,
                ..load_settings_from_bytes(b"# nothing yet\n").unwrap()
            },
            Settings::load_defaults().unwrap()
        );
    }

    #[test]
    fn accepts_bom_crlf_and_utf16() {
        let content = "\u{feff}timeout: 5M\r\n\r\nmemory_limit: 1 gib\r\n";
        let utf16: Vec<u8> = content.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [content.as_bytes(), &utf16] {
            let settings = load_settings_from_bytes(bytes).unwrap();
            assert_eq!(
                (settings.timeout, settings.memory_limit),
                (Duration::from_secs(300), ByteSize::gib(1))
            );
        }
    }

    #[test]
    fn errors_report_line_number_and_valid_choices() {
        let error = get_load_error(b"build_cache: true\ntimout: 3s\n");
        assert!(
            error.contains("`timout`") && error.contains("`timeout`") && error.contains("line 2"),
            "{error}"
        );
        let error = get_load_error(b"\n\ntimeout: 30\n");
        assert!(
            error.contains("with a unit") && error.contains("line 3"),
            "{error}"
        );
        assert!(
            get_load_error(b"drivers:\n\t- path: a\n").ends_with("(line 2 is indented with a tab)")
        );
    }

    #[test]
    fn resolves_driver_paths_relative_to_settings_file() {
        let settings =
            load_settings_from_bytes(b"drivers:\n  - { path: pocl, env: { THREADS: 2 } }\n")
                .unwrap();
        assert_eq!(
            settings.driver_entries[0].path,
            std::env::temp_dir().join("pocl")
        );
        assert_eq!(
            settings.driver_entries[0].environment_variables["THREADS"],
            "2"
        );
    }
}
