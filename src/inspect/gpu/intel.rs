//! Reads the assembly that Intel's graphics compiler dumps. Unlike the binary, it marks the spills.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use memchr::memmem;

use super::GpuKernel;
use super::intel_instruction::parse_instruction;
use super::occupancy::UnitLimits;
use crate::devices::{Device, Driver};
use crate::inspect::job::InspectJob;
use crate::inspect::model::{InstructionSet, KernelResources};
use crate::inspect::{FileTable, KernelCode, ListingBuilder, TargetKey};
use crate::opencl::DeviceKind;
use crate::runtime::Job;

/// In the worker's directory.
const DUMP_DIRECTORY: &str = "clscope-dump";

/// Has no effect unless `device` is an Intel GPU. The compiler reads its variables once, so the job
/// gets a worker of its own.
pub fn enable_assembly_dumps(job: &mut Job<InspectJob>, device: &Device) {
    if device.info.capabilities.kind != DeviceKind::Gpu
        || device.info.get_driver_family() != "intel"
    {
        return;
    }
    let variables = [
        ("IGC_ShaderDumpEnable", "1"),
        ("IGC_DumpToCustomDir", DUMP_DIRECTORY),
    ];
    let mut driver = Driver::clone(&device.driver);
    driver
        .environment_variables
        .extend(variables.map(|(name, value)| (name.into(), value.into())));
    job.environment = Arc::new(driver);
    job.needs_new_worker = true;
}

/// Reads the dumps of the build that gave `binary`, and removes them.
pub fn take_dumped_kernels(
    binary: &[u8],
    kernel_names: &[&str],
    files: &mut FileTable,
) -> std::io::Result<Vec<GpuKernel>> {
    let entries = walkdir::WalkDir::new(DUMP_DIRECTORY).into_iter().flatten();
    let paths = Vec::from_iter(
        entries
            .filter(|entry| entry.file_type().is_file())
            .map(|entry| entry.into_path()),
    );
    let mut dumps: Vec<(&PathBuf, String)> = Vec::new();
    for path in paths
        .iter()
        .filter(|path| path.extension().is_some_and(|extension| extension == "asm"))
    {
        dumps.push((path, String::from_utf8_lossy(&fs::read(path)?).into()));
    }
    let read_kernel = |name: &&str| {
        // The compiler tries several SIMD widths, and retries after a spill.
        let attempts = dumps
            .iter()
            .filter(|(_, assembly)| find_directive(assembly, "kernel") == Some(name));
        let (path, assembly) = attempts.max_by_key(|(path, _)| {
            let code = fs::read(path.with_extension("dat"));
            let is_in_binary = code.is_ok_and(|code| memmem::find(binary, &code).is_some());
            (
                is_in_binary,
                path.metadata()
                    .and_then(|metadata| metadata.modified())
                    .ok(),
            )
        })?;
        Some(parse_assembly(
            name,
            assembly,
            parse_simd_width(path),
            files,
        ))
    };
    let kernels = kernel_names.iter().filter_map(read_kernel).collect();
    // The compiler creates the directory only once.
    paths.iter().try_for_each(fs::remove_file)?;
    Ok(kernels)
}

/// Parses a name such as "OCL_asm7f0b_simd16_entry_0001.asm".
fn parse_simd_width(path: &Path) -> Option<u64> {
    path.file_name()?
        .to_str()?
        .split('_')
        .find_map(|part| part.strip_prefix("simd")?.parse().ok())
}

/// Returns the value of a line of the header, such as "//.spill size 640".
fn find_directive<'a>(assembly: &'a str, name: &str) -> Option<&'a str> {
    let mut header = assembly
        .lines()
        .take_while(|line| line.is_empty() || line.starts_with("//"));
    header.find_map(|line| {
        Some(
            line.strip_prefix("//.")?
                .strip_prefix(name)?
                .strip_prefix(' ')?
                .trim(),
        )
    })
}

fn parse_assembly(
    name: &str,
    assembly: &str,
    simd_width: Option<u64>,
    files: &mut FileTable,
) -> GpuKernel {
    fn parse_label(line: &str) -> Option<&str> {
        line.trim_end()
            .strip_suffix(':')
            .filter(|label| !label.contains([' ', '/']))
    }
    let labels: HashSet<&str> = assembly.lines().filter_map(parse_label).collect();
    let calls = assembly
        .lines()
        .filter(|line| line.contains(" call ") && !line.starts_with("//"));
    let function_labels: HashSet<&str> = calls
        .flat_map(str::split_whitespace)
        .filter(|token| labels.contains(token))
        .collect();
    let mut builder = ListingBuilder::default();
    builder.start_function(name);
    let (mut file_path, mut source_line) = ("", None);
    // The code that loads the arguments has an arbitrary line.
    let mut is_prologue = labels.contains("per_thread_prolog");
    for line in assembly.lines() {
        is_prologue &= !line.ends_with("_main:");
        if let Some(path) = line.strip_prefix("// File: ") {
            file_path = path.trim();
        } else if let Some(suffix) = line.strip_prefix("// Line ") {
            let line_number = suffix
                .split(':')
                .next()
                .and_then(|number| number.trim().parse().ok());
            source_line = line_number
                .filter(|_| !is_prologue)
                .and_then(|number| files.resolve_line(file_path, number));
        } else if let Some(label) = parse_label(line) {
            if function_labels.contains(label) {
                builder.start_function(format_function_name(label));
            }
            builder.define_target(TargetKey::from_name(label));
        } else if let Some((mut instruction, target)) = parse_instruction(line, &labels) {
            instruction.source_line = source_line;
            builder.push_instruction(instruction, target.map(TargetKey::from_name));
        }
    }
    let register_count = find_directive(assembly, "thread_config").and_then(|settings| {
        settings
            .split(", ")
            .find_map(|setting| setting.strip_prefix("numGRF=")?.parse().ok())
    });
    let limits = find_directive(assembly, "platform")
        .zip(register_count)
        .and_then(|(platform_name, count)| UnitLimits::for_intel(platform_name, count));
    let parse_size = |name| find_directive(assembly, name)?.parse::<u64>().ok();
    let code = KernelCode {
        name: name.into(),
        listing: builder.finish_listing(InstructionSet::IntelGpu),
        intermediate_listing: None,
        resources: KernelResources {
            register_count,
            simd_width,
            spill_bytes: Some(parse_size("spill size").unwrap_or(0)),
            private_bytes: parse_size("private memory size")
                .and_then(|bytes| bytes.checked_div(simd_width?)),
            ..KernelResources::default()
        },
    };
    (code, limits)
}

/// The label of a function with a stack frame is such as "L_f0_name".
pub(super) fn format_function_name(label: &str) -> &str {
    let name = label
        .strip_prefix("L_f")
        .and_then(|suffix| suffix.split_once('_'));
    name.map_or(label, |(_, name)| name)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::inspect::model::InstructionClass::*;
    use crate::inspect::model::MemorySpace;

    fn parse_kernel(assembly: &str) -> KernelCode {
        let (_, source, _) = crate::testing::make_source(&[("k.cl", "a\nb\nc\n")]);
        parse_assembly("k", assembly, Some(8), &mut FileTable::new(&source)).0
    }

    #[test]
    fn finds_loops_lines_spills_and_calls() {
        let kernel = parse_kernel(
            "//.kernel k\n//.thread_config numGRF=256, numAcc=4\n//.spill size 64\n\n\
             // File: /work/1\n// Line 2:  x = call (y);\n_0_1:\n\
             (W)  send.dc0 (8|M0) r8 r3 null:0 0x0 0x021C0005 {$1} // wr:1h+0; hword scratch block read x1 // scratch space fill: from offset[5x32]; $13\n\
             \x20 send.dc1 (8|M0) null r2 r6:1 0x0 0x02026EFE {$2} // wr:1+1, rd:0; untyped surface write with x // $6\n\
             // Line 3\n\
             \x20 mad (8|M0) r1.0<1>:f r5.0<0;0>:f r9.0<1;0>:f r9.0<1>:f {Compacted} // $3\n\
             (f0.1) goto.b (8|M0) _0_2 _0_1 // $9\n_0_2:\n\
             \x20 join (8|M0) L16 // \nL16:\n\
             \x20 call (8|M0) r127.0 L_f0_fib {@1} // $10\n\
             (W) send.gtwy (8|M0) null r112 null:0 0x0 0x02000010 {EOT} // end of thread\n\
             L_f0_fib:\n ret (8|M0) r127.0\n",
        );
        let instructions = &kernel.listing.instructions;
        assert_eq!(
            Vec::from_iter(instructions.iter().map(|instruction| instruction.class)),
            [Load, Store, Float, Branch, Other, Call, Branch, Branch]
        );
        assert_eq!(
            [0, 1].map(|index| instructions[index].memory_space),
            [Some(MemorySpace::Spill), Some(MemorySpace::Local)]
        );
        assert_eq!(
            [1, 2].map(|index| instructions[index].source_line.unwrap().line),
            [2, 3]
        );
        assert_eq!(instructions[3].text, "(f0.1) goto.b (8|M0) .L1");
        assert_eq!(kernel.listing.loops[0].instruction_range, 0..4);
        assert_eq!(kernel.listing.labels.last().unwrap().name, "fib");
        assert_eq!(
            (
                kernel.resources.register_count,
                kernel.resources.spill_bytes
            ),
            (Some(256), Some(64))
        );
    }

    proptest! {
        #![proptest_config(crate::testing::make_proptest_config())]

        #[test]
        fn any_assembly_has_at_most_one_instruction_per_line(
            assembly in "(\n|\na:\n| a| call |goto |while |send |mov |\\(f0\\) |//|// Line 9|:df|é|\\{EOT\\}){0,30}"
        ) {
            prop_assert!(parse_kernel(&assembly).listing.instructions.len() <= assembly.lines().count());
        }
    }
}
