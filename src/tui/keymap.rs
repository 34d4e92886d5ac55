//! Actions, and the keymap that dispatch, the footer and the help share.

use std::collections::{BTreeMap, HashMap};

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use ratatui::layout::Position;
use serde::Deserialize;
use serde::de::value::{Error as NameError, StrDeserializer};

use crate::text;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Quit,
    Help,
    Palette,
    Suspend,
    Devices,
    Builds,
    Profile,
    Bench,
    Compare,
    Doctor,
    Trace,
    Bisect,
    NextScreen,
    PreviousScreen,
    Up,
    Down,
    Left,
    Right,
    PageUp,
    PageDown,
    Top,
    Bottom,
    Open,
    Back,
    Mark,
    Zoom,
    Matrix,
    Search,
    Next,
    Previous,
    Differences,
    Kill,
    KillAll,
    Run,
    Add,
    Edit,
    Log,
    Binary,
    Stacks,
    Inspect,
    Options,
    Versus,
    Reduce,
    Report,
    Init,
    Tune,
    Objective,
    Replay,
    Check,
    Pin,
    Scaling,
    Conv,
    Transport,
    Peak,
    Filter,
    Variants,
    Export,
    Copy,
    History,
    Snapshot,
    Rename,
    Remove,
    Program,
    Send,
    Capture,
    Sensors,
    #[serde(skip)]
    Click(Position),
    #[serde(skip)]
    WheelUp,
    #[serde(skip)]
    WheelDown,
}

impl Action {
    pub fn is_wheel(self) -> bool {
        matches!(self, Self::WheelUp | Self::WheelDown)
    }

    pub fn is_vertical_movement(self) -> bool {
        use Action::{Bottom, Down, PageDown, PageUp, Top, Up};
        self.is_wheel() || matches!(self, Up | Down | PageUp | PageDown | Top | Bottom)
    }
}

/// An action of a screen, its footer label (empty for none), and its help text.
pub type KeyHint = (Action, &'static str, &'static str);

const NAMED_KEYS: [(&str, KeyCode); 15] = [
    ("enter", KeyCode::Enter),
    ("esc", KeyCode::Esc),
    ("tab", KeyCode::Tab),
    ("backtab", KeyCode::BackTab),
    ("space", KeyCode::Char(' ')),
    ("backspace", KeyCode::Backspace),
    ("delete", KeyCode::Delete),
    ("up", KeyCode::Up),
    ("down", KeyCode::Down),
    ("left", KeyCode::Left),
    ("right", KeyCode::Right),
    ("home", KeyCode::Home),
    ("end", KeyCode::End),
    ("pageup", KeyCode::PageUp),
    ("pagedown", KeyCode::PageDown),
];

pub struct Keymap {
    actions_by_key: HashMap<(KeyModifiers, KeyCode), Action>,
    key_names: HashMap<Action, Vec<String>>,
    /// Each action's name in the `keys` setting, in alphabetical order.
    action_names: Vec<(Action, String)>,
}

impl Keymap {
    pub fn new(bindings: &BTreeMap<String, Vec<String>>) -> anyhow::Result<Self> {
        let mut keymap = Self {
            actions_by_key: HashMap::new(),
            key_names: HashMap::new(),
            action_names: Vec::new(),
        };
        let mut owners = HashMap::new();
        for (action_name, names) in bindings {
            let bound_action = Action::deserialize(StrDeserializer::<NameError>::new(action_name));
            let bound_action =
                bound_action.map_err(|error| anyhow::anyhow!("settings: keys: {error}"))?;
            for name in names {
                let Some(chord) = parse_key(name) else {
                    let choices = text::format_choices(name, &NAMED_KEYS.map(|(name, _)| name));
                    anyhow::bail!(
                        "settings: keys: {action_name}: `{name}` is neither one character nor \
                         a named key; {choices}"
                    );
                };
                if let Some(owner) = owners
                    .insert(chord, action_name)
                    .filter(|owner| *owner != action_name)
                {
                    anyhow::bail!(
                        "settings: keys: `{name}` is bound to both {owner} and {action_name}"
                    );
                }
                keymap.actions_by_key.insert(chord, bound_action);
            }
            keymap.key_names.insert(bound_action, names.clone());
            keymap
                .action_names
                .push((bound_action, action_name.clone()));
        }
        Ok(keymap)
    }

    pub fn find_action(&self, event: KeyEvent) -> Option<Action> {
        // The character's case already encodes Shift.
        self.actions_by_key
            .get(&(event.modifiers - KeyModifiers::SHIFT, event.code))
            .copied()
    }

    /// Includes the actions that have no key.
    pub fn iter_actions(&self) -> impl Iterator<Item = Action> {
        self.action_names.iter().map(|(action, _)| *action)
    }

    pub fn get_action_name(&self, action: Action) -> &str {
        let entry = self.action_names.iter().find(|(other, _)| *other == action);
        entry.map_or("", |(_, name)| name)
    }

    pub fn get_key_names(&self, action: Action) -> &[String] {
        self.key_names.get(&action).map_or(&[], Vec::as_slice)
    }

    /// Returns the display name of the first key bound to `bound_action`.
    pub fn get_primary_key(&self, action: Action) -> &str {
        match self
            .get_key_names(action)
            .first()
            .map_or("", String::as_str)
        {
            "up" => "↑",
            "down" => "↓",
            "left" => "←",
            "right" => "→",
            name => name,
        }
    }
}

fn parse_key(name: &str) -> Option<(KeyModifiers, KeyCode)> {
    let mut characters = name.chars();
    if let (Some(character), None) = (characters.next(), characters.next()) {
        return Some((KeyModifiers::NONE, KeyCode::Char(character)));
    }
    let name = name.to_lowercase();
    for (prefix, modifier) in [
        ("ctrl-", KeyModifiers::CONTROL),
        ("alt-", KeyModifiers::ALT),
    ] {
        if let Some(key_name) = name.strip_prefix(prefix) {
            return parse_key(key_name).map(|(modifiers, code)| (modifiers | modifier, code));
        }
    }
    let function = name
        .strip_prefix('f')
        .and_then(|number| number.parse().ok())
        .filter(|number| (1..=12).contains(number));
    let named = NAMED_KEYS
        .iter()
        .find(|(known_name, _)| *known_name == name)
        .map(|(_, code)| *code);
    Some((KeyModifiers::NONE, named.or(function.map(KeyCode::F))?))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Settings;

    fn rebind_key(action: &str, key: &str) -> anyhow::Result<Keymap> {
        let mut keys = Settings::load_defaults().unwrap().key_bindings;
        keys.insert(action.into(), vec![key.into()]);
        Keymap::new(&keys)
    }

    #[test]
    fn rebinds_keys() {
        let keymap = rebind_key("kill", "Ctrl-K").unwrap();
        assert_eq!(
            keymap.find_action(KeyEvent::new(KeyCode::Char('k'), KeyModifiers::CONTROL)),
            Some(Action::Kill)
        );
        assert_eq!(
            keymap.find_action(KeyEvent::new(KeyCode::Char('X'), KeyModifiers::SHIFT)),
            Some(Action::KillAll)
        );
        assert_eq!(keymap.find_action(KeyCode::Char('x').into()), None);
    }

    #[test]
    fn rejects_unknown_actions_unknown_keys_and_duplicates() {
        let get_error = |action, key| rebind_key(action, key).err().unwrap().to_string();
        assert!(get_error("kil", "K").contains("`kill`"));
        assert!(get_error("kill", "entr").contains("did you mean `enter`?"));
        assert!(get_error("kill", "q").contains("both kill and quit"));
    }
}
