//! Finds the capabilities that one device lacks, when a program fails only there.

use indexmap::IndexSet;

use super::DeviceRecording;
use crate::build::{BuildOptions, find_missing_feature};
use crate::devices::{Device, PropertyValue, image_formats};
use crate::opencl::ImageFormat;
use crate::os::program::Termination;
use crate::trace::wire::{LaunchArgument, ProgramOrigin};
use crate::trace::{CommandKind, TracedBuild};

const SVM_PROPERTY: &str = "CL_DEVICE_SVM_CAPABILITIES";
const IL_PROPERTY: &str = "CL_DEVICE_IL_VERSION";
const IMAGE_PROPERTY: &str = "CL_DEVICE_IMAGE_SUPPORT";
const MAX_LISTED_COUNT: usize = 4;

/// A substring of a function's name or of its error's, and the properties that can cause it.
const PROPERTIES_BY_FAILURE: [(&str, &[&str]); 14] = [
    ("IMAGE_FORMAT", &[image_formats::PROPERTY_NAME]),
    ("CreateImage", &[IMAGE_PROPERTY]),
    ("CreateSampler", &[IMAGE_PROPERTY]),
    (
        "INVALID_IMAGE_SIZE",
        &[
            "CL_DEVICE_IMAGE2D_MAX_WIDTH",
            "CL_DEVICE_IMAGE2D_MAX_HEIGHT",
            "CL_DEVICE_IMAGE3D_MAX_WIDTH",
            "CL_DEVICE_IMAGE3D_MAX_HEIGHT",
            "CL_DEVICE_IMAGE3D_MAX_DEPTH",
            "CL_DEVICE_IMAGE_MAX_BUFFER_SIZE",
            "CL_DEVICE_IMAGE_MAX_ARRAY_SIZE",
        ],
    ),
    ("INVALID_BUFFER_SIZE", &["CL_DEVICE_MAX_MEM_ALLOC_SIZE"]),
    ("ALLOCATION_FAILURE", &["CL_DEVICE_GLOBAL_MEM_SIZE"]),
    (
        "INVALID_WORK_",
        &[
            "CL_DEVICE_MAX_WORK_GROUP_SIZE",
            "CL_DEVICE_MAX_WORK_ITEM_SIZES",
            "CL_DEVICE_NON_UNIFORM_WORK_GROUP_SUPPORT",
        ],
    ),
    (
        "OUT_OF_RESOURCES",
        &[
            "CL_DEVICE_LOCAL_MEM_SIZE",
            "CL_DEVICE_MAX_CONSTANT_BUFFER_SIZE",
        ],
    ),
    ("SVM", &[SVM_PROPERTY]),
    ("WithIL", &[IL_PROPERTY]),
    ("Pipe", &["CL_DEVICE_PIPE_SUPPORT"]),
    (
        "SubDevices",
        &[
            "CL_DEVICE_PARTITION_PROPERTIES",
            "CL_DEVICE_PARTITION_MAX_SUB_DEVICES",
        ],
    ),
    (
        "CreateCommandQueue",
        &[
            "CL_DEVICE_QUEUE_ON_HOST_PROPERTIES",
            "CL_DEVICE_QUEUE_ON_DEVICE_PROPERTIES",
        ],
    ),
    ("SubGroup", &["CL_DEVICE_MAX_NUM_SUB_GROUPS"]),
];

fn format_list(names: &[String]) -> String {
    let listed = names[..names.len().min(MAX_LISTED_COUNT)].join(", ");
    match names.len().saturating_sub(MAX_LISTED_COUNT) {
        0 => listed,
        more_count => format!("{listed} and {more_count} more"),
    }
}

/// `None` unless `failing` has less of the property `name` than `working`.
fn describe_reduction(name: &str, failing: &Device, working: &Device) -> Option<String> {
    use PropertyValue::{Bool, Names, Number, Numbers};
    let own = failing
        .info
        .properties
        .0
        .get(name)
        .map(|found| &found.value);
    let (id, other_id) = (&failing.id, &working.id);
    let compare = |own: &dyn std::fmt::Debug, other: &dyn std::fmt::Debug| {
        format!("{name} is {own:?} on {id}, and {other:?} on {other_id}")
    };
    match (own, &working.info.properties.0.get(name)?.value) {
        (Some(Number(own)), Number(other)) if own < other => Some(compare(own, other)),
        (Some(Numbers(own)), Numbers(other)) if own.iter().zip(other).any(|(a, b)| a < b) => {
            Some(compare(own, other))
        }
        (None | Some(Bool(false)), Bool(true)) => Some(compare(&false, &true)),
        (_, Names(other)) => {
            let own = failing.info.properties.get_name_list(name);
            let missing = Vec::from_iter(other.iter().filter(|item| !own.contains(item)).cloned());
            (!missing.is_empty()).then(|| format!("{id} lacks {} in {name}", format_list(&missing)))
        }
        _ => None,
    }
}

/// Programs often query a capability and give up, so that no call fails. What the working run
/// passed to its kernels then shows what is needed.
fn list_unsupported_uses(failing: &Device, working: &DeviceRecording) -> IndexSet<String> {
    let other = &working.target.device;
    let supported_formats = failing.info.get_image_formats();
    let mut explanations = IndexSet::new();
    for row in working.recording.list_commands(CommandKind::Kernel) {
        let shapes = row.series.shapes.list_shapes();
        for argument in shapes.iter().flat_map(|shape| &shape.arguments) {
            explanations.extend(match &argument.argument {
                LaunchArgument::Image { layout } => describe_reduction(IMAGE_PROPERTY, failing, other).or_else(|| {
                    let format = ImageFormat {
                        channel_order: layout.channel_order as u32,
                        channel_type: layout.channel_type as u32,
                    };
                    let formats = supported_formats.as_ref()?;
                    let [order, channel_type] = [format.channel_order, format.channel_type].map(image_formats::format_constant);
                    let missing = match formats.contains_channel_order(format.channel_order) {
                        true => format!("{order}/{channel_type}"),
                        false => order.clone(),
                    };
                    (!formats.contains_format(format)).then(|| {
                        format!(
                            "{} has no {missing} images; on {} the program passes {order}/{channel_type} to its kernels",
                            failing.id, other.id
                        )
                    })
                }),
                LaunchArgument::Svm { .. } | LaunchArgument::SystemPointer => {
                    let capabilities = failing.info.properties.get_name_list(SVM_PROPERTY);
                    let required = match argument.argument {
                        LaunchArgument::Svm { is_fine_grained: false, .. } => "CL_DEVICE_SVM_COARSE_GRAIN_BUFFER",
                        LaunchArgument::Svm { .. } => "CL_DEVICE_SVM_FINE_GRAIN_BUFFER",
                        _ => "CL_DEVICE_SVM_FINE_GRAIN_SYSTEM",
                    };
                    (!capabilities.iter().any(|name| name == required))
                        .then(|| format!("{} lacks {required}, which the program uses on {}", failing.id, other.id))
                }
                _ => None,
            });
        }
    }
    if (working.recording.builds.iter()).any(|build| build.program_origin == ProgramOrigin::SpirV) {
        explanations.extend(describe_reduction(IL_PROPERTY, failing, other));
    }
    explanations
}

fn explain_build(build: &TracedBuild, failing: &Device, working: &Device) -> Option<String> {
    let options = BuildOptions::parse(&build.build_options).unwrap_or_default();
    let feature =
        find_missing_feature(&options.flags, &build.compiler_output, None, &failing.info)?;
    let explanation = feature.format_explanation(&failing.info, &[&working.id]);
    (feature.requirement.is_met_by(&working.info) != Some(false)).then(|| {
        format!(
            "build {} on {}: {explanation}",
            build.format_subject(),
            failing.id
        )
    })
}

fn explain_device_failure(
    failing: &DeviceRecording,
    working: &DeviceRecording,
) -> IndexSet<String> {
    let (device, other) = (&failing.target.device, &working.target.device);
    let [run, other_run] = [failing, working].map(|side| &side.first_run);
    let mut failed_calls = Vec::from_iter(&run.program_run.failed_calls);
    failed_calls.retain(|call| {
        let mut other_calls = other_run.program_run.failed_calls.iter();
        !other_calls.any(|found| {
            (&found.function_name, &found.error_name) == (&call.function_name, &call.error_name)
        })
    });
    let has_failed = Termination::from_shell_status(run.exit_status)
        > Termination::from_shell_status(other_run.exit_status)
        || failed_calls
            .iter()
            .any(|call| !call.function_name.starts_with("clGet"))
        || (run.kernel_totals.is_empty() && !other_run.kernel_totals.is_empty());
    if !has_failed {
        return IndexSet::new();
    }
    let mut explanations = list_unsupported_uses(device, working);
    for build in failing
        .recording
        .builds
        .iter()
        .filter(|build| build.has_failed())
    {
        explanations.extend(explain_build(build, device, other));
    }
    for call in failed_calls {
        let rules = PROPERTIES_BY_FAILURE.iter().filter(|(pattern, _)| {
            call.function_name.contains(pattern) || call.error_name.contains(pattern)
        });
        let reductions = rules
            .flat_map(|(_, names)| *names)
            .filter_map(|name| describe_reduction(name, device, other));
        explanations
            .extend(reductions.map(|reduction| format!("{}: {reduction}", call.function_name)));
    }
    let printed =
        String::from_utf8_lossy_owned([&run.stdout.bytes[..], b" ", &run.stderr.bytes].concat());
    for word in
        crate::build::lexer::list_identifiers(&printed).filter(|word| word.starts_with("cl_"))
    {
        if other.info.capabilities.has_extension(word)
            && !device.info.capabilities.has_extension(word)
        {
            explanations.insert(format!(
                "{} lacks {word}, which the program's output names",
                device.id
            ));
        }
    }
    explanations
}

/// Either device can be the one that fails.
pub fn explain_failures(baseline: &DeviceRecording, candidate: &DeviceRecording) -> Vec<String> {
    let explanations = explain_device_failure(candidate, baseline).into_iter();
    explanations
        .chain(explain_device_failure(baseline, candidate))
        .collect()
}
