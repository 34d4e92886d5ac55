//! The version of every JSON output and stored file.

pub const FORMAT_VERSION: u64 = 1;
