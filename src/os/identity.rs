//! The system's description, and the identifying names that reports must redact.

use std::path::PathBuf;

#[derive(Clone, Debug, Default)]
pub struct SystemIdentity {
    /// Such as "Debian GNU/Linux 12, kernel 6.1.0, x86_64".
    pub description: String,
    pub home_directory: Option<PathBuf>,
    /// `home_directory` with symbolic links resolved, as it appears in the paths of headers.
    pub canonical_home_directory: Option<PathBuf>,
    pub user_names: Vec<String>,
    pub host_names: Vec<String>,
    pub environment_variables: Vec<(String, String)>,
}

impl SystemIdentity {
    pub fn from_current_system() -> Self {
        let uname = rustix::system::uname();
        let [release, machine, host] =
            [uname.release(), uname.machine(), uname.nodename()].map(|name| name.to_string_lossy());
        let name = sysinfo::System::long_os_version().unwrap_or("Linux".into());
        let home_directory = super::paths::get_home_directory();
        let names_from_environment = ["USER", "LOGNAME", "SUDO_USER"]
            .into_iter()
            .filter_map(|variable| std::env::var(variable).ok());
        let to_lossy_string = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
        Self {
            description: format!("{name}, kernel {release}, {machine}"),
            user_names: names_from_environment
                .chain(
                    home_directory
                        .as_ref()
                        .and_then(|home| Some(to_lossy_string(home.file_name()?.into()))),
                )
                .collect(),
            host_names: vec![
                host.to_string(),
                host.split('.').next().unwrap_or_default().into(),
            ],
            environment_variables: std::env::vars_os()
                .map(|(name, value)| (to_lossy_string(name), to_lossy_string(value)))
                .collect(),
            canonical_home_directory: home_directory
                .as_ref()
                .and_then(|home| home.canonicalize().ok()),
            home_directory,
        }
    }
}
