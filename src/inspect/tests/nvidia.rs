use proptest::prelude::*;

use super::{list_classes, list_first_kernel_findings};
use crate::build::{KernelInfo, Source};
use crate::inspect::model::{OccupancyLimiter, Roofline, SourceLine};
use crate::inspect::nvidia::{compute_occupancy, read_sass};
use crate::inspect::{FileTable, Inspection, KernelCode, read_program_binary};
use crate::opencl::Capabilities;
use crate::testing::{make_proptest_config, make_source};

const PTX: &str = r#"//
.version 9.0
.target sm_90, texmode_independent
.func  (.param .b32 func_retval0) vprintf
(
	.param .b64 vprintf_param_0
)
;
.func  (.param .b32 func_retval0) blend(
	.param .b32 blend_param_0
)
{
	ret;
}
.entry k(
	.param .u64 .ptr .global .align 4 k_param_0
)
.reqntid 64, 1, 1
{
	.local .align 4 .b8 	__local_depot0[64];
	.loc	1 2 0
	ld.param.u64 	%rd1, [k_param_0];
$L__BB0_1:
	.pragma "nounroll";
	.loc	1 4 0
	ld.local.v4.f32 	{%f1, %f2, %f3, %f4}, [%rd2];
	.loc	2 1 0, function_name $L__info_string0, inlined_at 1 4 0
	{ .reg .b32 t; fma.rn.f32 %f5, %f1, %f1, %f5; } // inline asm
	.loc	1 3 0
	rem.u32 	%r1, %r1, 7;
	@%p1 bra 	$L__BB0_1;
	.loc	1 0 0
	{ // callseq 0, 0
	call.uni (retval0), 
	blend, 
	(
	param0
	);
	} // callseq 0
	ret;
}
	.file	1 "/tmp/work/<kernel>"
	.file	2 "/tmp/work/clscope-stage/0/a.h"
"#;

const SASS: &str = r#"
//--------------------- .text.k              --------------------------
.text.k:
        .type           k,@function
k:
	//## File "/tmp/work/<kernel>", line 2
        /*0000*/               @P1 EXIT ;
.L_x_7:
	//## File "/tmp/work/clscope-stage/0/a.h", line 1 inlined at "/tmp/work/<kernel>", line 4
	//## File "/tmp/work/<kernel>", line 4
        /*0010*/                   LDL.LU R4, [R1+0x7e4]            (*"SpillRefill"*);
        /*0020*/                   FFMA R4, R4, R4, R5 ;
	//## File "/tmp/work/<kernel>", line 3
        /*0030*/              @!P0 BRA `(.L_x_7) ;
        /*0040*/                   CALL.REL.NOINC `($__internal_0_$__cuda_sm20_rem_s64) ;
        /*0050*/                   EXIT ;
$__internal_0_$__cuda_sm20_rem_s64:
        /*0060*/                   RET.REL.NODEC R36 `(k) ;
.L_x_8:
        /*0070*/                   BRA `(.L_x_8);
        /*0080*/                   NOP;
"#;

fn create_source() -> Source {
    let text = "#include \"a.h\"\nkernel void k() {\nfor (;;)\nsum += square(array[i]);\n}";
    make_source(&[
        ("k.cl", text),
        ("a.h", "float square(float x) { return x * x; }"),
    ])
    .1
}

fn list_lines(kernel: &KernelCode) -> Vec<Option<(u32, u32)>> {
    let lines = kernel
        .listing
        .instructions
        .iter()
        .map(|instruction| instruction.source_line);
    lines
        .map(|line| line.map(|line| (line.file_index, line.line)))
        .collect()
}

/// Returns the messages of the findings on a GPU of compute capability 9.0.
fn list_messages(mut kernel: KernelCode, info: &KernelInfo) -> Vec<String> {
    let device = Capabilities {
        nvidia_compute_capability: Some((9, 0)),
        ..Capabilities::default()
    };
    kernel.add_resources(info, None, &device);
    let inspection = Inspection::new(vec![kernel], &create_source());
    let findings = list_first_kernel_findings(&inspection, &[], Roofline::default());
    findings
        .into_iter()
        .map(|finding| finding.message)
        .collect()
}

#[test]
fn reads_ptx_with_inlined_lines_and_finds_its_private_array() {
    let source = create_source();
    let kernel = read_program_binary(PTX.as_bytes(), &["k"], &mut FileTable::new(&source))
        .unwrap()
        .remove(0);
    let instructions = &kernel.listing.instructions;
    assert_eq!(
        list_classes(&kernel.listing),
        "move load float divide branch call branch branch"
    );
    assert_eq!(
        (instructions[1].vector_bits, &instructions[3].operation),
        (128, &None)
    );
    assert_eq!(instructions[4].text, "@%p1 bra .L1");
    assert_eq!(
        list_lines(&kernel)[..6],
        [
            Some((0, 2)),
            Some((0, 4)),
            Some((1, 1)),
            Some((0, 3)),
            Some((0, 3)),
            None
        ]
    );
    assert_eq!(
        instructions[2].call_site,
        Some(SourceLine {
            file_index: 0,
            line: 4
        })
    );
    assert_eq!(kernel.listing.labels.last().unwrap().name, "blend");
    let info = KernelInfo {
        spill_bytes: Some(1740),
        private_bytes: Some(64),
        ..KernelInfo::default()
    };
    assert_eq!(
        list_messages(kernel, &info),
        [
            "1.7 KiB spilled: the kernel needs more registers than a work-item has.",
            "The loop at line 3 accesses a private array in memory at line 4 (64 B per \
             work-item): only constant indices keep an array in registers."
        ]
    );
}

#[test]
fn reads_sass_without_its_padding_and_locates_its_spills() {
    let source = create_source();
    let listing = read_sass(SASS, "k", true, &mut FileTable::new(&source)).unwrap();
    assert_eq!(
        list_classes(&listing),
        "branch load float branch call branch branch"
    );
    assert_eq!(
        [1, 3, 4].map(|index| listing.instructions[index].text.as_str()),
        [
            "LDL.LU R4, [R1+0x7e4]",
            "@!P0 BRA .L1",
            "CALL.REL.NOINC __cuda_sm20_rem_s64"
        ]
    );
    let kernel = KernelCode {
        listing,
        ..KernelCode::default()
    };
    assert_eq!(
        list_lines(&kernel)[..4],
        [(0, 2), (1, 1), (1, 1), (0, 3)].map(Some)
    );
    let info = KernelInfo {
        spill_bytes: Some(4),
        register_count: Some(255),
        ..KernelInfo::default()
    };
    assert_eq!(
        list_messages(kernel, &info),
        [
            "4 B spilled: 1 of the 3 instructions of the loop at line 3 access spilled registers.",
            "Occupancy is 12%, limited by 255 registers per work-item."
        ]
    );
}

/// The expected values are those of CUDA's `cuda_occupancy.h`.
#[test]
fn computes_occupancy_and_its_limiter() {
    use OccupancyLimiter::*;
    for (capability, register_count, local_bytes, work_item_count, fraction, limiter) in [
        ((9, 0), 32, 0, 256, 1.0, None),
        ((9, 0), 32, 0, 32, 0.5, Some(WorkGroupSize)),
        ((9, 0), 64, 0, 96, 0.46875, Some(Registers)),
        ((9, 0), 168, 0, 256, 0.125, Some(Registers)),
        ((9, 0), 32, 48000, 96, 0.1875, Some(LocalMemory)),
        ((8, 6), 64, 0, 96, 0.625, Some(Registers)),
        ((7, 5), 32, 48000, 256, 0.25, Some(LocalMemory)),
    ] {
        let occupancy =
            compute_occupancy(capability, register_count, local_bytes, work_item_count).unwrap();
        assert_eq!((occupancy.fraction, occupancy.limiter), (fraction, limiter));
    }
    assert_eq!(compute_occupancy((99, 0), 32, 0, 256), None);
}

#[test]
fn reports_low_occupancy_only_for_a_known_work_group_size() {
    let list_for = |local_bytes, work_item_count: Option<usize>| {
        let info = KernelInfo {
            register_count: Some(32),
            local_bytes: Some(local_bytes),
            required_work_group_size: work_item_count.map(|count| [count, 1, 1]),
            ..KernelInfo::default()
        };
        list_messages(KernelCode::default(), &info).concat()
    };
    assert_eq!(
        list_for(48000, Some(96)),
        "Occupancy is 19%, limited by 46.9 KiB of local memory per 96 work-items."
    );
    assert_eq!(
        list_for(1, Some(32)),
        "Occupancy is 50%, limited by work-groups of 32."
    );
    assert_eq!([list_for(1, Some(256)), list_for(200_000, None)], ["", ""]);
}

proptest! {
    #![proptest_config(make_proptest_config())]

    #[test]
    fn edited_assembly_does_not_panic(offset in 0..900usize, length in 0..40usize, insertion in "[{};:(),`@$é\"\n a-c.]{0,4}") {
        let source = create_source();
        let files = &mut FileTable::new(&source);
        let [ptx, sass] = [PTX, SASS].map(|text| {
            let start = offset * (text.len() - 40) / 900;
            format!("{}{insertion}{}", &text[..start], &text[start + length..])
        });
        let kernels = read_program_binary(ptx.as_bytes(), &["k"], files).unwrap_or_default();
        for listing in kernels.into_iter().map(|kernel| kernel.listing).chain(read_sass(&sass, "k", false, files)) {
            prop_assert!(listing.instructions.len() <= 14);
        }
    }
}
