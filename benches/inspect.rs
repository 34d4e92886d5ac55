//! Times what lies between the end of a build and the first frame of its inspection.
//!
//! usage: scripts/benchmark inspect [FILE.cl]
//!
//! It uses the drivers that the ICD loader finds, so `OCL_ICD_VENDORS` selects another.

#![allow(clippy::unwrap_used)]

mod table;

use std::path::PathBuf;
use std::process::ExitCode;

use clscope::build::{self, BuildOptions, Source, SourceReader};
use clscope::inspect::model::Roofline;
use clscope::inspect::{
    FileTable, FindingContext, Inspection, list_findings, read_program_binary, report,
};
use clscope::opencl::{self, Context};
use clscope::styled::TextLayout;

const TARGET_MILLISECONDS: f64 = 100.0;
const SAMPLE_COUNT: usize = 9;
/// About as many as the largest file of darktable has.
const GENERATED_KERNEL_COUNT: usize = 80;

fn generate_source() -> String {
    let format_kernel = |index| {
        format!(
            "kernel void k{index}(global float4 *y, global const float4 *x, int count) {{
               float4 sum = 0;
               for (int i = 0; i < count; i++)
                 sum += pow(x[get_global_id(0) + i * {index}], 2.2f) * sin(sum.x);
               y[get_global_id(0)] = sum;
             }}\n"
        )
    };
    (0..GENERATED_KERNEL_COUNT).map(format_kernel).collect()
}

/// Does the work of the worker, of its reply, and of the view for the largest kernel. Returns the
/// instruction count.
fn open_inspection(binary: &[u8], kernel_names: &[&str], source: &Source) -> Option<usize> {
    let kernels = read_program_binary(binary, kernel_names, &mut FileTable::new(source)).ok()?;
    let reply = rmp_serde::to_vec_named(&Inspection::new(kernels, source)).unwrap();
    let inspection: &Inspection = &rmp_serde::from_slice(&reply).unwrap();
    let kernel = inspection
        .kernels
        .iter()
        .max_by_key(|kernel| kernel.listing.instructions.len())?;
    let context = FindingContext {
        inspection,
        peers: &[],
        roofline: Roofline::default(),
    };
    std::hint::black_box((
        list_findings(kernel, context),
        report::format_summary(kernel, inspection, TextLayout::UNBOUNDED),
        kernel.listing.count_instructions_by_line(),
    ));
    Some(
        inspection
            .kernels
            .iter()
            .map(|kernel| kernel.listing.instructions.len())
            .sum(),
    )
}

fn main() -> ExitCode {
    let directory = tempfile::tempdir().unwrap();
    let argument = std::env::args()
        .skip(1)
        .find(|argument| !argument.starts_with("--"));
    let path = argument.map_or_else(
        || {
            let path = directory.path().join("generated.cl");
            std::fs::write(&path, generate_source()).unwrap();
            path
        },
        PathBuf::from,
    );
    let source = SourceReader::default()
        .read_source(&path, &BuildOptions::default(), &mut Default::default())
        .unwrap();
    // A build stages its headers in the working directory.
    std::env::set_current_dir(&directory).unwrap();
    table::print_heading();
    let mut verdicts = Vec::new();
    let platforms = opencl::list_platforms().unwrap().into_iter();
    for device in platforms.flat_map(|platform| platform.list_devices().unwrap_or_default()) {
        let (_, artifact) =
            build::build_kernels(&Context::new(device).unwrap(), &source, |_| {}).unwrap();
        let names = Vec::from_iter(artifact.kernels.iter().map(|info| info.name.as_str()));
        let mut instruction_count = None;
        let mut open = || instruction_count = open_inspection(&artifact.binary, &names, &source);
        let samples = [(); SAMPLE_COUNT].map(|()| table::measure_milliseconds(&mut open));
        if let Some(count) = instruction_count {
            let description = format!(
                "build to view: {} kernels, {count} instructions",
                names.len()
            );
            verdicts.push(table::print_row(
                &description,
                &samples,
                TARGET_MILLISECONDS,
            ));
        }
    }
    assert!(!verdicts.is_empty(), "no driver gives machine code");
    if verdicts.contains(&false) {
        ExitCode::FAILURE
    } else {
        ExitCode::SUCCESS
    }
}
