//! The list of installed and available drivers, and the results of requests, for both front ends.

use super::conda::{CHANNEL_NAME, Release};
use super::state::{CompletedRequest, InstallerState};
use super::store::InstalledDriver;
use super::task::InstallerOutput;
use crate::devices::{DriverState, DriverStatus, Inventory, parse_version_numbers};
use crate::styled::{StyledLine, StyledSpan, TextStyle, format_gauge};
use crate::text;

const GAUGE_WIDTH: usize = 16;
const ID_HEADING: &str = "driver";

pub enum DriverRow<'a> {
    Installed(&'a InstalledDriver),
    Available(&'a Release),
}

impl DriverRow<'_> {
    pub fn format_id(&self) -> String {
        match self {
            Self::Installed(installed) => installed.manifest.id.clone(),
            Self::Available(release) => release.format_id(),
        }
    }

    pub fn render_line(&self, id_width: usize, inventory: &Inventory) -> StyledLine {
        let id = text::pad_to_width(&self.format_id(), id_width);
        match self {
            Self::Installed(installed) => {
                let manifest = &installed.manifest;
                let size = text::format_bytes(manifest.size_bytes);
                vec![
                    StyledSpan::new("● ", TextStyle::Success),
                    StyledSpan::new(id, TextStyle::Accent).into_bold(),
                    StyledSpan::new(
                        format!("  installed  {:<11} {size:>9}  ", manifest.source),
                        TextStyle::Plain,
                    ),
                    describe_devices(installed, inventory),
                ]
            }
            Self::Available(_) => vec![
                StyledSpan::new("○ ", TextStyle::Dim),
                StyledSpan::new(id, TextStyle::Plain),
                StyledSpan::new(format!("  available  {CHANNEL_NAME}"), TextStyle::Dim),
            ],
        }
    }
}

/// The load status of each of the prefix's drivers that the inventory has.
pub fn list_driver_states<'a>(
    installed: &'a InstalledDriver,
    inventory: &'a Inventory,
) -> impl Iterator<Item = &'a DriverState> {
    inventory
        .iter_drivers()
        .filter(|state| installed.contains_driver(&state.driver))
}

pub fn list_device_ids<'a>(installed: &InstalledDriver, inventory: &'a Inventory) -> Vec<&'a str> {
    (inventory.devices.iter())
        .filter(|device| installed.contains_driver(&device.driver))
        .map(|device| device.id.as_str())
        .collect()
}

fn describe_devices(installed: &InstalledDriver, inventory: &Inventory) -> StyledSpan {
    let device_ids = list_device_ids(installed, inventory);
    match list_driver_states(installed, inventory).next() {
        Some(state) if device_ids.is_empty() => match state.status {
            DriverStatus::Loading => StyledSpan::new("loading", TextStyle::Dim),
            DriverStatus::Ok | DriverStatus::Empty => {
                StyledSpan::new(&state.status_message, TextStyle::Dim)
            }
            _ => StyledSpan::new(
                format!("does not load: {}", state.status_message),
                TextStyle::Error,
            ),
        },
        _ => StyledSpan::new(device_ids.join(", "), TextStyle::Accent),
    }
}

impl InstallerState {
    /// Sorted by name and version.
    pub fn list_rows(&self) -> Vec<DriverRow<'_>> {
        let mut rows = Vec::from_iter(self.installed_drivers.iter().map(DriverRow::Installed));
        rows.extend(self.list_uninstalled_releases().map(DriverRow::Available));
        rows.sort_by_cached_key(|row| {
            let id = row.format_id();
            let name = id
                .split(|c: char| c.is_ascii_digit())
                .next()
                .map(String::from);
            (name, parse_version_numbers(&id))
        });
        rows
    }

    pub fn list_uninstalled_releases(&self) -> impl Iterator<Item = &Release> {
        let releases = self.get_releases().and_then(Result::ok).unwrap_or_default();
        releases.iter().filter(|release| {
            let id = release.format_id();
            self.installed_drivers
                .iter()
                .all(|installed| installed.manifest.id != id)
        })
    }

    /// A header, and then a line for each of [`Self::list_rows`]. Empty if there are no rows.
    pub fn render_table(&self, inventory: &Inventory) -> Vec<StyledLine> {
        let rows = self.list_rows();
        let id_widths = rows.iter().map(|row| text::measure_width(&row.format_id()));
        let Some(id_width) = id_widths.max().map(|width| width.max(ID_HEADING.len())) else {
            return Vec::new();
        };
        let header = format!(
            "  {ID_HEADING:<id_width$}  status     {:<11} {:>9}  devices",
            "source", "size"
        );
        let mut lines = vec![vec![StyledSpan::new(header, TextStyle::TableHeader)]];
        lines.extend(rows.iter().map(|row| row.render_line(id_width, inventory)));
        lines
    }

    /// Empty unless a request is running.
    pub fn render_progress(&self) -> StyledLine {
        let Some(request) = self.pending_requests.front() else {
            return Vec::new();
        };
        let fraction = self.progress.completed_fraction;
        let mut line = Vec::from(format_gauge(fraction, GAUGE_WIDTH, TextStyle::Accent));
        line.push(StyledSpan::new(format!(" {request}"), TextStyle::Strong));
        if !self.progress.message.is_empty() {
            line.push(StyledSpan::new(
                format!(": {}", self.progress.message),
                TextStyle::Plain,
            ));
        }
        if self.pending_requests.len() > 1 {
            let queued_count = self.pending_requests.len() - 1;
            line.push(StyledSpan::new(
                format!(" ({queued_count} queued)"),
                TextStyle::Dim,
            ));
        }
        line
    }
}

impl CompletedRequest {
    /// Empty for a successful search.
    pub fn format_message(&self, inventory: &Inventory) -> String {
        match &self.result {
            Err(error) => format!("cannot {}: {error}", self.request),
            Ok(InstallerOutput::Releases(_)) => String::new(),
            Ok(InstallerOutput::Removed(removed)) => format!(
                "Removed {} ({}).",
                removed.manifest.id,
                text::format_bytes(removed.manifest.size_bytes)
            ),
            Ok(InstallerOutput::Installed(installation)) => {
                let installed = &installation.driver;
                let mut message = format!(
                    "{} {} ({}) in {}",
                    if installation.is_new {
                        "Installed"
                    } else {
                        "Already installed:"
                    },
                    installed.manifest.id,
                    text::format_bytes(installed.manifest.size_bytes),
                    crate::os::paths::abbreviate_path(&installed.prefix),
                );
                let details = [describe_devices(installed, inventory).text];
                for line in details
                    .iter()
                    .chain(&installation.notes)
                    .filter(|line| !line.is_empty())
                {
                    message += &format!("\n  {line}");
                }
                message
            }
        }
    }
}
