//! Tests of the readers and of the analysis, on handwritten code.

mod analysis;
mod cpu;
mod nvidia;

use super::model::{InstructionClass, Listing, Roofline};
use super::{Finding, FindingContext, Inspection, list_findings};

fn list_classes(listing: &Listing) -> String {
    let classes = listing
        .instructions
        .iter()
        .map(|instruction| instruction.class);
    Vec::from_iter(classes.map(InstructionClass::name)).join(" ")
}

fn list_first_kernel_findings(
    inspection: &Inspection,
    peers: &[(&str, &Inspection)],
    roofline: Roofline,
) -> Vec<Finding> {
    list_findings(
        &inspection.kernels[0],
        FindingContext {
            inspection,
            peers,
            roofline,
        },
    )
}
