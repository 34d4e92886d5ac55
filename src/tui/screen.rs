//! The `Screen` trait and the registry of screens.

use std::path::Path;

use ratatui::Frame;
use ratatui::layout::{Position, Rect};
use ratatui::text::Span;

use super::effect::{Effect, PromptKind};
use super::keymap::{Action, KeyHint, Keymap};
use crate::app::AppState;
use crate::profile::spec::is_spec_path;

/// A screen owns its view state, and renders `AppState`.
pub trait Screen {
    /// Returns the entries of the footer and the help overlay.
    fn get_hints(&self, app_state: &AppState) -> &'static [KeyHint];
    fn handle_action(&mut self, action: Action, app_state: &mut AppState) -> Option<Effect>;
    /// Handles a wheel action with the pointer at `position`. By default the focused pane gets it.
    fn handle_wheel(
        &mut self,
        action: Action,
        _: Position,
        app_state: &mut AppState,
    ) -> Option<Effect> {
        self.handle_action(action, app_state)
    }
    /// Handles the input of a prompt that this screen opened.
    fn handle_prompt_input(
        &mut self,
        prompt_kind: PromptKind,
        input: &str,
        app_state: &mut AppState,
    ) -> Option<Effect>;
    /// Selects a file that has just been added to the watch list.
    fn reveal_file(&mut self, _: &Path, _: &mut AppState) {}
    /// Called whenever the screen becomes the active one.
    fn on_activate(&mut self, _: &mut AppState) {}
    /// Called after every input and event while the screen is visible. It requests and lays out
    /// what is too costly for each frame.
    fn refresh(&mut self, _: &mut AppState) {}
    /// Returns the status indicator that follows the screen's name in the header.
    fn render_badge(&self, _: &AppState) -> Option<Span<'static>> {
        None
    }
    /// Whether the header lists the screen while another one is active.
    fn is_listed(&self, _: &AppState) -> bool {
        true
    }
    fn draw(&self, frame: &mut Frame, area: Rect, app_state: &AppState, keymap: &Keymap);
}

/// Derives `Tab` and its methods from one list of `Name => ScreenType` entries. `Name` is the
/// `Tab` variant, the title in the header, and the `Action` variant that activates the screen.
macro_rules! register_screens {
    ($($name:ident => $screen:ty,)+) => {
        /// Identifies a screen.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Tab {
            $($name,)+
        }

        impl Tab {
            /// In header order, which is also the order of the discriminants.
            pub const ALL: &[Self] = &[$(Self::$name,)+];

            pub fn title(self) -> &'static str {
                match self {
                    $(Self::$name => stringify!($name),)+
                }
            }

            /// The action that activates this screen.
            pub fn to_action(self) -> Action {
                match self {
                    $(Self::$name => Action::$name,)+
                }
            }

            fn create_screen(self) -> Box<dyn Screen> {
                match self {
                    $(Self::$name => Box::<$screen>::default(),)+
                }
            }
        }
    };
}

register_screens! {
    Devices => super::devices::DevicesScreen,
    Builds => super::builds::BuildsScreen,
    Profile => super::profile::ProfileScreen,
    Bench => super::bench::BenchScreen,
    Compare => super::compare::CompareScreen,
    Doctor => super::doctor::DoctorScreen,
    Trace => super::trace::TraceScreen,
    Bisect => super::bisect::BisectScreen,
}

impl Tab {
    /// The screen that displays the watched `path`.
    pub fn from_watched_path(path: &Path) -> Self {
        if is_spec_path(path) {
            Self::Profile
        } else {
            Self::Builds
        }
    }

    pub fn from_action(action: Action) -> Option<Self> {
        Self::ALL
            .iter()
            .copied()
            .find(|tab| tab.to_action() == action)
    }
}

/// One instance of each registered screen.
pub struct ScreenSet(Vec<Box<dyn Screen>>);

impl Default for ScreenSet {
    fn default() -> Self {
        Self(Tab::ALL.iter().map(|tab| tab.create_screen()).collect())
    }
}

impl ScreenSet {
    pub fn get(&self, tab: Tab) -> &dyn Screen {
        &*self.0[tab as usize]
    }

    pub fn get_mut(&mut self, tab: Tab) -> &mut dyn Screen {
        &mut *self.0[tab as usize]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Settings;

    #[test]
    fn every_screen_has_a_default_key() {
        let keymap = Keymap::new(&Settings::load_defaults().unwrap().key_bindings).unwrap();
        for tab in Tab::ALL {
            assert!(
                !keymap.get_key_names(tab.to_action()).is_empty(),
                "no default key for {tab:?}"
            );
        }
    }
}
