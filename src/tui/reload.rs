//! Reloads the settings when their file changes.

use std::time::SystemTime;

use crate::config::{self, Settings};

/// Reads the settings file, and applies the command-line overrides.
pub type SettingsLoader = Box<dyn Fn() -> Result<Settings, config::SettingsError>>;

pub struct SettingsReloader {
    load_settings: SettingsLoader,
    /// The settings at startup. Some settings take effect only then.
    pub initial_settings: Settings,
    file_fingerprint: Option<(SystemTime, u64)>,
}

impl SettingsReloader {
    pub fn new(initial_settings: Settings, load_settings: SettingsLoader) -> Self {
        Self {
            file_fingerprint: read_file_fingerprint(&initial_settings),
            initial_settings,
            load_settings,
        }
    }

    /// Reloads if the file has changed. Polling costs one system call, and also detects a replaced
    /// or new file.
    pub fn reload_if_changed(&mut self) -> Option<Result<Settings, config::SettingsError>> {
        let current_fingerprint = read_file_fingerprint(&self.initial_settings);
        (std::mem::replace(&mut self.file_fingerprint, current_fingerprint) != current_fingerprint)
            .then(&self.load_settings)
    }

    /// Returns the notice for a reload, which names the changes that need a restart.
    pub fn format_notice(&self, new_settings: &Settings) -> String {
        let old = &self.initial_settings;
        let changes = [
            ("drivers", old.driver_entries != new_settings.driver_entries),
            (
                "system_drivers",
                old.uses_system_drivers != new_settings.uses_system_drivers,
            ),
            ("targets", old.targets != new_settings.targets),
            (
                "comgr",
                old.compiler_paths.comgr != new_settings.compiler_paths.comgr,
            ),
            (
                "ocloc",
                old.compiler_paths.ocloc != new_settings.compiler_paths.ocloc,
            ),
            (
                "build_cache",
                old.uses_build_cache != new_settings.uses_build_cache,
            ),
            (
                "idle_timeout",
                old.idle_timeout != new_settings.idle_timeout,
            ),
            (
                "history",
                old.is_history_enabled != new_settings.is_history_enabled,
            ),
        ];
        let deferred_names: Vec<&str> = changes
            .into_iter()
            .filter_map(|(name, differs)| differs.then_some(name))
            .collect();
        match deferred_names.join(", ").as_str() {
            "" => "Settings reloaded.".into(),
            names => {
                format!("Settings reloaded. These settings apply after a restart: {names}.")
            }
        }
    }
}

fn read_file_fingerprint(settings: &Settings) -> Option<(SystemTime, u64)> {
    let metadata = settings.file_path.as_ref()?.metadata().ok()?;
    Some((metadata.modified().ok()?, metadata.len()))
}
