//! The integration tests, as one binary: they run the real executable on real drivers.

#![allow(clippy::unwrap_used)]

#[path = "../common/mod.rs"]
mod common;

mod architecture;
mod attribution;
mod bad_input;
mod bench;
mod bisect;
mod builds;
mod check;
mod code_diff;
mod compare;
mod conv;
mod counters;
mod devices;
mod doctor;
mod driver_bugs;
mod drivers;
mod filter;
mod inspect;
mod interface;
mod journey;
mod lifecycle;
mod logging;
mod manual;
mod outputs;
mod peak;
mod profile;
mod reduce;
mod scheduling;
mod schema;
mod sensors;
mod stacks;
mod targets;
mod trace;
mod transport;
mod tune;
mod verify;
mod watch;
