//! The Devices screen: the tree, the properties of the selected node, and a side-by-side view.

mod driver;
mod installer;
mod properties;
#[cfg(test)]
mod tests;
mod tree;

use std::cell::Cell;
use std::collections::BTreeSet;

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Position, Rect};

use super::effect::{Effect, PromptKind};
use super::keymap::{Action, KeyHint, Keymap};
use super::screen::Screen;
use super::widgets::{RowCursor, ScrollState, draw_placeholder};
use crate::app::AppState;
use crate::devices::Device;
use crate::devices::DeviceKey;
use crate::devices::Inventory;
use crate::devices::TreeNode;
use crate::doctor::probe::Feature;

#[derive(Default)]
pub struct DevicesScreen {
    /// `None` selects the first device.
    cursor_node: Option<TreeNode>,
    marked_devices: BTreeSet<DeviceKey>,
    view: DevicesView,
    search_query: String,
    shows_only_differences: bool,
    tree_scroll: ScrollState,
    /// A line of the properties or of the side-by-side table.
    properties_cursor: RowCursor,
    /// The number of those lines, and the areas of the tree and the properties, in the last frame.
    property_line_count: Cell<usize>,
    pane_areas: Cell<[Rect; 2]>,
    installer_view: installer::InstallerView,
}

#[derive(Default, PartialEq)]
enum DevicesView {
    #[default]
    Tree,
    /// The properties pane has the focus.
    Properties,
    /// The installed and available driver versions.
    Installer,
    /// Shows `devices` in the full window, starting at `first_visible_index`.
    SideBySide {
        devices: Vec<DeviceKey>,
        first_visible_index: usize,
    },
}

/// The last two are hidden until a shell line is available.
const TREE_HINTS: &[KeyHint] = &[
    (Action::Mark, "mark", "Mark a device to compare"),
    (
        Action::Open,
        "side by side",
        "Compare the marked devices, or those under the cursor",
    ),
    (Action::Search, "search", "Search names and values"),
    (Action::Add, "drivers", "Install and remove driver versions"),
    (
        Action::Right,
        "properties",
        "Move between the tree and the properties",
    ),
    (
        Action::Sensors,
        "processes",
        "Show the sensors, and sort and filter the processes",
    ),
    (Action::Init, "", "Write an example kernel, and profile it"),
    (Action::Down, "", "Move the cursor down"),
    (Action::PageDown, "", "Scroll the properties"),
    (Action::Back, "", "Clear the search, then the marks"),
    (
        Action::Copy,
        "copy env",
        "Copy the shell line that selects only this driver",
    ),
    (
        Action::Scaling,
        "partition",
        "Partition the device, and list its sub-devices",
    ),
];

const SIDE_BY_SIDE_HINTS: &[KeyHint] = &[
    (
        Action::Back,
        "back",
        "Clear the search, then go back to the tree",
    ),
    (
        Action::Differences,
        "differences",
        "Show only the properties that differ",
    ),
    (Action::Search, "search", "Search names and values"),
    (Action::Right, "more devices", "Scroll to more devices"),
    (Action::Down, "", "Move the cursor down"),
];

impl DevicesScreen {
    fn get_cursor_node(&self, inventory: &Inventory) -> TreeNode {
        self.cursor_node
            .or(inventory
                .list_selected_devices()
                .first()
                .map(|device| TreeNode::Device(device.key)))
            .unwrap_or(TreeNode::Loader)
    }

    fn list_devices_under_cursor<'a>(&self, inventory: &'a Inventory) -> Vec<&'a Device> {
        let node = self.get_cursor_node(inventory);
        let is_under = |device: &&Device| match node {
            TreeNode::Loader => true,
            TreeNode::Driver(driver) => device.key.driver_index == driver,
            TreeNode::Platform {
                driver_index: driver,
                platform_index: platform,
            } => (device.key.driver_index, device.platform_index) == (driver, platform),
            TreeNode::Device(key) | TreeNode::SubDevice(key, _) => device.key == key,
        };
        inventory
            .list_selected_devices()
            .into_iter()
            .filter(is_under)
            .collect()
    }

    fn find_cursor_driver(&self, inventory: &Inventory) -> Option<usize> {
        match self.get_cursor_node(inventory) {
            TreeNode::Loader => None,
            TreeNode::Driver(driver_index) | TreeNode::Platform { driver_index, .. } => {
                Some(driver_index)
            }
            TreeNode::Device(key) | TreeNode::SubDevice(key, _) => Some(key.driver_index),
        }
    }

    /// The cursor starts at the first visible line, so that the properties do not jump.
    fn focus_properties(&mut self) {
        self.view = DevicesView::Properties;
        self.properties_cursor
            .set_index(self.properties_cursor.scroll.offset());
    }

    fn move_properties_cursor(&mut self, action: Action) {
        self.properties_cursor
            .handle_action(action, self.property_line_count.get());
    }

    fn open_side_by_side(&mut self, inventory: &Inventory) {
        let marked = inventory
            .devices
            .iter()
            .filter(|device| self.marked_devices.contains(&device.key))
            .collect();
        let devices: Vec<&Device> = if self.marked_devices.is_empty() {
            self.list_devices_under_cursor(inventory)
        } else {
            marked
        };
        if !devices.is_empty() {
            self.view = DevicesView::SideBySide {
                devices: devices.iter().map(|device| device.key).collect(),
                first_visible_index: 0,
            };
            self.properties_cursor = RowCursor::default();
        }
    }

    fn move_cursor(&mut self, action: Action, inventory: &Inventory) {
        let rows = inventory.build_tree(true);
        let node = self.get_cursor_node(inventory);
        let cursor_index = rows.iter().position(|row| row.node == node).unwrap_or(0);
        self.cursor_node = rows
            .get(self.tree_scroll.compute_target_row(cursor_index, action))
            .or(rows.last())
            .map(|row| row.node);
    }
}

impl Screen for DevicesScreen {
    fn get_hints(&self, app_state: &AppState) -> &'static [KeyHint] {
        match self.view {
            DevicesView::SideBySide { .. } => SIDE_BY_SIDE_HINTS,
            DevicesView::Installer => installer::HINTS,
            _ if app_state.doctor().shell_lines.is_empty() => &TREE_HINTS[..TREE_HINTS.len() - 2],
            _ => TREE_HINTS,
        }
    }

    fn handle_action(&mut self, action: Action, app_state: &mut AppState) -> Option<Effect> {
        let inventory = &app_state.inventory();
        match (action, &mut self.view) {
            (Action::Back, DevicesView::Installer) => self.view = DevicesView::Tree,
            (_, DevicesView::Installer) => {
                return self.installer_view.handle_action(action, app_state);
            }
            (Action::Add, DevicesView::Tree | DevicesView::Properties) => {
                self.view = DevicesView::Installer;
                installer::request_releases(app_state);
            }
            (Action::Search, _) => {
                return Some(Effect::OpenPrompt(
                    PromptKind::Search,
                    "search".into(),
                    self.search_query.clone(),
                ));
            }
            (Action::Copy, DevicesView::Tree | DevicesView::Properties) => {
                return Some(
                    match app_state
                        .doctor()
                        .shell_lines
                        .get(&self.find_cursor_driver(inventory)?)?
                    {
                        Ok(line) => Effect::CopyText(line.clone()),
                        Err(error) => Effect::ShowNotice(error.to_string()),
                    },
                );
            }
            (Action::Scaling, DevicesView::Tree | DevicesView::Properties) => {
                let keys: Vec<DeviceKey> = self
                    .list_devices_under_cursor(inventory)
                    .iter()
                    .map(|device| device.key)
                    .collect();
                for key in keys {
                    app_state
                        .doctor_mut()
                        .request_probes(key, Feature::is_fission);
                }
            }
            (Action::Back, _) if !self.search_query.is_empty() => self.search_query.clear(),
            (Action::Back, DevicesView::Tree) => self.marked_devices.clear(),
            (Action::Back, _)
            | (Action::Left, DevicesView::Properties)
            | (Action::Zoom, DevicesView::SideBySide { .. }) => self.view = DevicesView::Tree,
            (Action::Differences, DevicesView::SideBySide { .. }) => {
                self.shows_only_differences ^= true
            }
            (
                Action::Left,
                DevicesView::SideBySide {
                    first_visible_index: first,
                    ..
                },
            ) => *first = first.saturating_sub(1),
            (
                Action::Right,
                DevicesView::SideBySide {
                    first_visible_index: first,
                    devices,
                },
            ) => *first = (*first + 1).min(devices.len() - 1),
            (Action::Right, DevicesView::Tree) => self.focus_properties(),
            (Action::Click(position), DevicesView::Tree | DevicesView::Properties) => {
                let [tree_area, properties_area] = self.pane_areas.get();
                if tree_area.contains(position) {
                    self.view = DevicesView::Tree;
                    self.move_cursor(action, inventory);
                } else if properties_area.contains(position) {
                    self.focus_properties();
                    self.move_properties_cursor(action);
                }
            }
            (Action::Open | Action::Zoom, DevicesView::Tree | DevicesView::Properties) => {
                self.open_side_by_side(inventory)
            }
            (Action::Mark, DevicesView::Tree | DevicesView::Properties) => {
                let keys: BTreeSet<DeviceKey> = self
                    .list_devices_under_cursor(inventory)
                    .iter()
                    .map(|device| device.key)
                    .collect();
                self.marked_devices = if keys.is_subset(&self.marked_devices) {
                    &self.marked_devices - &keys
                } else {
                    &self.marked_devices | &keys
                };
            }
            (Action::Up | Action::Down | Action::Top | Action::Bottom, DevicesView::Tree) => {
                self.move_cursor(action, inventory)
            }
            (_, DevicesView::Tree) => self.properties_cursor.scroll.handle_action(action),
            _ => self.move_properties_cursor(action),
        }
        None
    }

    fn handle_wheel(
        &mut self,
        action: Action,
        position: Position,
        app_state: &mut AppState,
    ) -> Option<Effect> {
        if matches!(self.view, DevicesView::Tree | DevicesView::Properties)
            && self.pane_areas.get()[0].contains(position)
        {
            self.move_cursor(action, app_state.inventory());
            return None;
        }
        self.handle_action(action, app_state)
    }

    fn handle_prompt_input(
        &mut self,
        prompt_kind: PromptKind,
        query: &str,
        app_state: &mut AppState,
    ) -> Option<Effect> {
        if self.view == DevicesView::Installer {
            return self
                .installer_view
                .handle_prompt_input(prompt_kind, query, app_state);
        }
        self.search_query = query.into();
        self.properties_cursor = RowCursor::default();
        None
    }

    fn draw(&self, frame: &mut Frame, area: Rect, app_state: &AppState, keymap: &Keymap) {
        if self.view == DevicesView::Installer {
            return self.installer_view.draw(frame, area, app_state, keymap);
        }
        let inventory = &app_state.inventory();
        if let DevicesView::SideBySide {
            devices,
            first_visible_index: first,
        } = &self.view
        {
            let devices: Vec<&Device> = devices
                .iter()
                .filter_map(|key| inventory.find_device(*key))
                .collect();
            return properties::draw_side_by_side(self, frame, area, &devices, *first);
        }
        let tree_width = (area.width * 2 / 5).clamp(36, 76);
        let [left, right] =
            Layout::horizontal([Constraint::Length(tree_width), Constraint::Fill(1)]).areas(area);
        let rows = inventory.build_tree(true);
        let [tree_area, driver_area] = driver::split_tree_area(left, rows.len());
        self.pane_areas.set([tree_area, right]);
        tree::draw_tree(self, frame, tree_area, inventory, &rows);
        driver::draw_driver_pane(self, frame, driver_area, app_state);
        properties::draw_node(self, frame, right, app_state);
    }
}

/// Draws the placeholder that other screens show while there is no device.
pub fn draw_no_device(frame: &mut Frame, area: Rect, app_state: &AppState) {
    if app_state.inventory().is_complete() {
        draw_placeholder(
            frame,
            area,
            "No OpenCL device was found.",
            crate::devices::INSTALL_INSTRUCTIONS,
        );
    } else {
        draw_placeholder(frame, area, "Loading drivers…", "");
    }
}
