//! Photon interaction data, and the tables that the kernels read.

mod angles;
mod elements;
mod material;
mod tables;

pub use angles::ScatteringDistribution;
pub use elements::list_element_symbols;
pub use material::{Material, PartialAttenuation};
pub use tables::{PhysicsTables, TableRow};

/// A photon below this energy is absorbed locally.
pub const CUTOFF_ENERGY_EV: f64 = 5e3;
pub const MAX_ENERGY_EV: f64 = 10e6;
/// The electron's rest energy, to the nearest electronvolt.
pub const ELECTRON_REST_ENERGY_EV: f64 = 510_999.0;
