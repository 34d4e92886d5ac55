//! The enumerations of the stored format. Each is stored as a string and parsed on deserialization.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::opencl::DeviceKind;

/// Defines an enum that converts to and from the listed strings. Any other string is preserved,
/// since a later release may add values within the same format version.
macro_rules! define_stored_enum {
    (
        $(#[$attribute:meta])*
        $name:ident { $($(#[$variant_attribute:meta])* $variant:ident => $text:literal,)* }
    ) => {
        $(#[$attribute])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(from = "String", into = "String")]
        pub enum $name {
            $($(#[$variant_attribute])* $variant,)*
            /// The key is absent or empty.
            #[default]
            Unspecified,
            Other(String),
        }

        impl $name {
            pub fn as_str(&self) -> &str {
                match self {
                    $(Self::$variant => $text,)*
                    Self::Unspecified => "",
                    Self::Other(text) => text,
                }
            }
        }

        impl From<&str> for $name {
            fn from(text: &str) -> Self {
                match text {
                    $($text => Self::$variant,)*
                    "" => Self::Unspecified,
                    _ => Self::Other(text.into()),
                }
            }
        }

        impl From<String> for $name {
            fn from(text: String) -> Self {
                text.as_str().into()
            }
        }

        impl From<$name> for String {
            fn from(value: $name) -> Self {
                value.as_str().into()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.as_str())
            }
        }
    };
}

define_stored_enum! {
    /// The command or the input format that a record comes from.
    RecordKind {
        Snapshot => "snapshot",
        Bench => "bench",
        Build => "build",
        Profile => "profile",
        /// The inventory at the first detection of a driver version. It has no results.
        Devices => "devices",
        /// An interleaved comparison of live devices.
        Compare => "compare",
        /// A repetition of a stored baseline's workloads.
        Recheck => "recheck",
        Live => "live",
        Trace => "trace",
        Clinfo => "clinfo",
        JsonOutput => "--json output",
        /// The merged results of several saved runs.
        MergedRuns => "saved runs",
    }
}

define_stored_enum! {
    /// What a result measures. A benchmark that needs no special handling is `Other`.
    ResultKind {
        Conv => "conv",
        Transport => "transport",
        Build => "build",
        Profile => "profile",
        /// The launches of one kernel of a traced program.
        Launch => "launch",
    }
}

define_stored_enum! {
    /// How a build was timed, which changes its duration severalfold. Stored as its `variant`.
    BuildMode {
        Warm => "warm",
        Cold => "cold",
        Cached => "made with the driver's cache on",
        Concurrent => "made beside other builds",
    }
}

define_stored_enum! {
    StoredDeviceType {
        Cpu => "cpu",
        Gpu => "gpu",
        Accelerator => "accelerator",
        Simulator => "simulator",
        Custom => "custom",
        /// The device's dump has no `CL_DEVICE_TYPE`.
        Unknown => "unknown",
    }
}

impl From<DeviceKind> for StoredDeviceType {
    fn from(kind: DeviceKind) -> Self {
        match kind {
            DeviceKind::Cpu => Self::Cpu,
            DeviceKind::Gpu => Self::Gpu,
            DeviceKind::Accelerator => Self::Accelerator,
            DeviceKind::Simulator => Self::Simulator,
            DeviceKind::Custom => Self::Custom,
        }
    }
}

define_stored_enum! {
    StoredDriverStatus {
        Loading => "loading",
        Ok => "ok",
        Empty => "empty",
        Failed => "failed",
        Crashed => "crashed",
        TimedOut => "timed-out",
        Cancelled => "cancelled",
    }
}

define_stored_enum! {
    StoredSeverity {
        Error => "error",
        Warning => "warning",
        Note => "note",
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn round_trips_known_empty_and_unrecognized_values() {
        for (text, expected) in [
            ("--json output", RecordKind::JsonOutput),
            ("", RecordKind::Unspecified),
            ("future", RecordKind::Other("future".into())),
        ] {
            assert_eq!(RecordKind::deserialize(json!(text)).unwrap(), expected);
            assert_eq!(json!(expected), text);
        }
    }
}
