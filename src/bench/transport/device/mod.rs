//! A phantom on an OpenCL device: variant selection, kernel inputs, and launches.

mod distance;
mod layout;
mod random;
mod scene;
mod simulation;
mod variant;
mod zones;

pub use layout::GridLayout;
pub use random::RandomStream;
use scene::KernelScene;
pub use simulation::{BatchTallies, EnergyBalance, TransportKernels, TransportSimulation};
pub use variant::{TrackingAlgorithm, TransportVariant};
