//! Merges a user's key bindings with the defaults.

use std::collections::BTreeMap;

type KeyBindings = BTreeMap<String, Vec<String>>;

/// Actions that are newer than users' settings files. Their default keys yield to a user's binding
/// of the same key, which would otherwise become a conflict at an upgrade.
const OPTIONAL_ACTIONS: [&str; 2] = ["matrix", "palette"];

pub fn merge_bindings(
    mut default_bindings: KeyBindings,
    user_bindings: KeyBindings,
) -> KeyBindings {
    // A single character is case-sensitive, and a name such as `ctrl-p` is not.
    let is_bound_by_user = |key: &str| {
        let mut user_keys = user_bindings.values().flatten();
        user_keys.any(|other| other == key || (key.len() > 1 && other.eq_ignore_ascii_case(key)))
    };
    for action_name in OPTIONAL_ACTIONS {
        if let Some(keys) = default_bindings.get_mut(action_name) {
            keys.retain(|key| !is_bound_by_user(key));
        }
    }
    default_bindings.extend(user_bindings);
    default_bindings
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Settings;

    #[test]
    fn optional_default_keys_yield_to_user_bindings() {
        let user_keys = ["Ctrl-P", "+", "q"].map(String::from).to_vec();
        let bindings = merge_bindings(
            Settings::load_defaults().unwrap().key_bindings,
            [("up".into(), user_keys)].into(),
        );
        assert_eq!(bindings["palette"], [":"]);
        assert!(bindings["matrix"].is_empty());
        assert_eq!(bindings["quit"], ["q", "ctrl-c"]);
    }
}
