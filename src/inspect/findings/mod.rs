//! Draws the likely reasons why a kernel is slow from its code.

mod causes;
mod limits;
mod region;

use super::model::{Evidence, Finding, Inspection, KernelCode, Roofline};
use region::HotRegion;

const MAX_FINDING_COUNT: usize = 2;

#[derive(Clone, Copy)]
pub struct FindingContext<'a> {
    /// The inspection that has the kernel.
    pub inspection: &'a Inspection,
    /// The same subject on other devices, each with its device's id.
    pub peers: &'a [(&'a str, &'a Inspection)],
    pub roofline: Roofline,
}

/// A finding, with the estimated fraction of the time that it explains.
type WeightedFinding = (f64, Finding);

impl Finding {
    fn new(code: &'static str, message: String, evidence: Evidence) -> Self {
        Self {
            code,
            message,
            evidence,
            peer_evidence: None,
        }
    }
}

/// Returns at most two findings, the most important first. Linear in the kernel's size.
pub fn list_findings(kernel: &KernelCode, context: FindingContext) -> Vec<Finding> {
    if context.inspection.is_optimization_disabled {
        let message = "The kernel is built with -cl-opt-disable, so its code is not optimized.";
        return vec![Finding::new(
            "unoptimized",
            message.into(),
            Evidence::default(),
        )];
    }
    let region = HotRegion::new(
        &kernel.listing,
        kernel.listing.hot_loop_index,
        context.inspection,
    );
    // The rates are those of a spec's kernels together.
    if context.inspection.kernels.len() == 1
        && let Some(finding) = limits::check_roofline(context.roofline, &region)
    {
        return vec![finding];
    }
    // The other findings would describe the vector loop, which does not run.
    if let Some(finding) = limits::check_work_group_size(kernel) {
        return vec![finding];
    }
    let mut findings = Vec::from_iter(
        [
            causes::check_spills(&region, &kernel.resources),
            causes::check_private_arrays(&region, &kernel.resources),
            causes::check_atomics(&region),
            causes::check_integer_division(&region),
            causes::check_double_precision(&region),
            causes::check_math_functions(&region),
            causes::check_calls(&region),
            causes::check_gathers(&region),
            causes::check_float_division(&region),
            limits::check_vector_width(&region, &kernel.name, context.peers),
            limits::check_occupancy(&kernel.resources),
        ]
        .into_iter()
        .flatten(),
    );
    findings.sort_by(|a, b| b.0.total_cmp(&a.0));
    findings
        .into_iter()
        .take(MAX_FINDING_COUNT)
        .map(|(_, finding)| finding)
        .collect()
}
