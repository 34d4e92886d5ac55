//! The tracing library, which runs inside the traced program. `build.rs` compiles it; the main
//! crate includes it only for linting.
//!
//! It wraps dispatch tables. These rules keep the program's behaviour unchanged, except for the
//! kernels that `replace` substitutes on request:
//!
//! - It has no thread, signal handler, exit handler or open file descriptor.
//! - It never blocks on clscope. Only a capture waits for the driver.
//! - It never calls a driver while holding a lock, because driver callbacks can re-enter it.
//! - The program gets the driver's own handles, results and errors.
//!
//! Every OpenCL argument is a pointer or an integer that fits a register, so all are forwarded as
//! `usize`.

// Nearly every unsafe block relies on the program and its driver conforming to the OpenCL
// specification.
#![allow(unsafe_code, clippy::undocumented_unsafe_blocks)]

mod arguments;
mod builds;
mod call;
mod capture;
mod channel;
mod commands;
mod entry;
mod fingerprints;
mod hooks;
mod launch_sampler;
mod memory;
mod objects;
mod queues;
mod replace;
mod shapes;
mod state;
mod system;
mod timing;

use super::wire;
