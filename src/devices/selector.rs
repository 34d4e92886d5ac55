//! Matches a selector, such as the value of `--device`, against live or stored devices.

/// A case-insensitive selector, resolved against a set of device ids.
pub enum DeviceSelector {
    /// Matches one device only, even if the id is a substring of other ids.
    ExactId(String),
    Substring(String),
}

impl DeviceSelector {
    pub fn new(selector: &str, device_ids: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let pattern = selector.trim().to_lowercase();
        if device_ids.into_iter().any(|id| id.as_ref() == pattern) {
            Self::ExactId(pattern)
        } else {
            Self::Substring(pattern)
        }
    }

    /// `driver_label` is the label from the settings, if the device's driver has one.
    pub fn matches_device(&self, id: &str, name: &str, driver_label: Option<&str>) -> bool {
        match self {
            Self::ExactId(expected_id) => id == expected_id,
            Self::Substring(pattern) => [id, name]
                .into_iter()
                .chain(driver_label)
                .any(|field| field.to_lowercase().contains(pattern)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DEVICE_IDS: [&str; 2] = ["pocl-7.1/cpu", "pocl-7.1/cpu-next"];

    #[test]
    fn exact_id_excludes_longer_ids() {
        let selector = DeviceSelector::new(" PoCL-7.1/cpu", DEVICE_IDS);
        assert_eq!(
            DEVICE_IDS.map(|id| selector.matches_device(id, "", None)),
            [true, false]
        );
    }

    #[test]
    fn substring_matches_id_name_or_label() {
        let is_match = |selector| {
            DeviceSelector::new(selector, DEVICE_IDS).matches_device(
                DEVICE_IDS[0],
                "AMD EPYC",
                Some("Nightly"),
            )
        };
        assert_eq!(
            ["7.1", "epyc", "night", "gpu"].map(is_match),
            [true, true, true, false]
        );
    }
}
