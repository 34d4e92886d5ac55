//! A kernel's launch shapes as styled text and as JSON.

use serde_json::{Value, json};

use super::CommandSeries;
use super::shapes::{LaunchShape, ShapeArgument};
use super::wire::{LaunchArgument, LaunchGeometry};
use crate::styled::{StyledLine, StyledSpan, TextLayout, TextStyle};
use crate::text;

/// A longer value, such as a struct's bytes, is truncated.
const MAX_VALUE_WIDTH: usize = 40;
const INDENT: &str = "  ";

fn join_sizes(sizes: &[u64], separator: &str) -> String {
    Vec::from_iter(sizes.iter().map(u64::to_string)).join(separator)
}

/// For example "global 1024x768, local 16x16, offset 0,8".
pub fn format_geometry(geometry: &LaunchGeometry) -> String {
    let mut description = format!("global {}", join_sizes(&geometry.global_size, "x"));
    description += &match &geometry.local_size[..] {
        [] => ", local auto".into(),
        sizes => format!(", local {}", join_sizes(sizes, "x")),
    };
    if geometry.global_offset.iter().any(|offset| *offset != 0) {
        description += &format!(", offset {}", join_sizes(&geometry.global_offset, ","));
    }
    description
}

/// For example "x: 4 MiB", "tile: local 1 KiB" or "step=0|1|2|3|…".
fn format_argument(index: usize, argument: &ShapeArgument) -> String {
    let name = match argument.parameter.name.as_str() {
        "" => format!("arg{index}"),
        name => name.into(),
    };
    let kind = argument.kind_name();
    match (&argument.argument, argument.get_memory_bytes()) {
        (LaunchArgument::Value { .. }, _) if kind != "null" => {
            let format_value = |components: &Vec<String>| {
                let value = match &components[..] {
                    [scalar] => scalar.clone(),
                    _ => format!("({})", components.join(",")),
                };
                text::fit_to_width(&value, MAX_VALUE_WIDTH)
                    .trim_end()
                    .to_owned()
            };
            let mut values = Vec::from_iter(argument.format_values().iter().map(format_value));
            if argument.has_more_values {
                values.push("…".into());
            }
            format!("{name}={}", values.join("|"))
        }
        (LaunchArgument::Image { layout }, _) => {
            format!("{name}: image {}", join_sizes(&layout.sizes, "x"))
        }
        (LaunchArgument::Buffer { .. }, Some(bytes)) => {
            format!("{name}: {}", text::format_bytes(bytes))
        }
        (_, Some(bytes)) => format!("{name}: {kind} {}", text::format_bytes(bytes)),
        (_, None) => format!("{name}: {kind}"),
    }
}

/// Describes the first `max_shape_count` shapes of a kernel, and counts the other launches.
pub fn format_shapes(
    series: &CommandSeries,
    max_shape_count: usize,
    layout: TextLayout,
) -> Vec<StyledLine> {
    let mut lines = Vec::new();
    let mut other_count = series.command_count;
    let argument_layout = TextLayout {
        column_count: layout.column_count.saturating_sub(INDENT.len()),
        ..layout
    };
    for shape in series
        .shapes
        .list_shapes()
        .into_iter()
        .take(max_shape_count)
    {
        other_count = other_count.saturating_sub(shape.launch_count);
        let mut totals = format!("  ×{}", shape.launch_count);
        if let Some(seconds) = get_shape_seconds(series, shape) {
            totals += &format!(", {}", text::format_seconds(seconds));
        }
        lines.push(vec![
            StyledSpan::new(format_geometry(&shape.geometry), TextStyle::Plain),
            StyledSpan::new(totals, TextStyle::Dim),
        ]);
        let arguments = shape.arguments.iter().enumerate();
        let arguments =
            Vec::from_iter(arguments.map(|(index, found)| format_argument(index, found)));
        for mut line in argument_layout.wrap_text(&arguments.join(", "), TextStyle::Dim) {
            line.insert(0, StyledSpan::new(INDENT, TextStyle::Plain));
            lines.push(line);
        }
    }
    // The counters of a running program are not read at one instant.
    let shape_count = series.shapes.list_shapes().len();
    if other_count > 0 && shape_count >= max_shape_count.min(super::wire::MAX_SHAPES_PER_KERNEL) {
        let note = format!("other shapes  ×{other_count}");
        lines.push(vec![StyledSpan::new(note, TextStyle::Dim)]);
    }
    lines
}

fn get_shape_seconds(series: &CommandSeries, shape: &LaunchShape) -> Option<f64> {
    (series.timed_count > 0).then_some(shape.total_seconds * series.clock_scale)
}

pub fn serialize_geometry(geometry: &LaunchGeometry) -> Value {
    let serialize_sizes = |sizes: &[u64]| json!((!sizes.is_empty()).then_some(sizes));
    json!({
        "global": geometry.global_size,
        "local": serialize_sizes(&geometry.local_size),
        "offset": serialize_sizes(&geometry.global_offset),
    })
}

pub fn serialize_shapes(series: &CommandSeries) -> Value {
    let serialize_shape = |shape: &LaunchShape| {
        let mut object = serialize_geometry(&shape.geometry);
        object["launches"] = shape.launch_count.into();
        object["seconds"] = get_shape_seconds(series, shape).into();
        object["arguments"] = shape.arguments.iter().map(serialize_argument).collect();
        object
    };
    series
        .shapes
        .list_shapes()
        .into_iter()
        .map(serialize_shape)
        .collect()
}

fn serialize_argument(argument: &ShapeArgument) -> Value {
    // JSON has no NaN or infinity, so those stay text, as do raw bytes.
    let to_json = |text: &String| text.parse().map_or_else(|_| json!(text), Value::Number);
    let serialize_value = |components: &Vec<String>| match &components[..] {
        [scalar] => to_json(scalar),
        _ => components.iter().map(to_json).collect(),
    };
    let to_optional = |text: &str| json!((!text.is_empty()).then_some(text));
    let image_sizes = match &argument.argument {
        LaunchArgument::Image { layout } => Some(&layout.sizes),
        _ => None,
    };
    json!({
        "name": to_optional(&argument.parameter.name),
        "type": to_optional(&argument.parameter.type_name),
        "kind": argument.kind_name(),
        "bytes": argument.get_memory_bytes(),
        "image": image_sizes,
        "values": Value::from_iter(argument.format_values().iter().map(serialize_value)),
        "more_values": argument.has_more_values,
    })
}
