//! Compares what a program prints on two drivers, except for what differs for other reasons.
//!
//! A line is a template and its numbers. Whatever varies between the runs on one driver is noise,
//! as are times, rates, and the lines that describe the device.

use std::collections::HashSet;
use std::sync::LazyLock;

use indexmap::IndexMap;
use regex::Regex;

use crate::build::Scrubber;
use crate::devices::{DeviceInfo, PropertyValue};
use crate::trace::unattended::StreamContent;

/// Two numbers are equal within this fraction, or within one unit of their last digit.
const RELATIVE_TOLERANCE: f64 = 1e-4;
/// Rounding in the launches can accumulate to this fraction, and can change a residual below
/// [`MAX_RESIDUAL`] by any factor.
const MAX_ACCUMULATED_FRACTION: f64 = 0.05;
const MAX_RESIDUAL: f64 = 1e-2;
/// A program may truncate a name to this length.
const NAME_PREFIX_LENGTH: usize = 16;
const MIN_NAME_LENGTH: usize = 4;
const MAX_QUOTED_WIDTH: usize = 200;

static NUMBER_PATTERN: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let pattern = concat!(
        r"(?i-u)[-+]?(\d+\.\d+(e[-+]?\d+)?",
        r"|\b(0x[0-9a-f]+|[0-9a-f]{8,})\b",
        r"|\d+(e[-+]?\d+)?)",
    );
    Regex::new(pattern).ok()
});
/// Matches the text before a time or a rate.
static TIME_LABEL_PATTERN: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let pattern = concat!(
        r"(?i)(time|elapsed|took|duration|speed(up)?|throughput|bandwidth|latency|fps|flops",
        r"|[_(\[]([mun]?s|sec(ond)?s?))( (is|was|taken|used))?[^a-z,;]*$",
    );
    Regex::new(pattern).ok()
});
/// Matches the text after a time or a rate.
static TIME_UNIT_PATTERN: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let pattern = concat!(
        r"(?i)^\s*([muµn]?s|([mun]|milli|micro|nano)?sec(ond)?s?|minutes?|fps|[kmg]hz|[kmgt]flops?",
        r"|[a-z -]{0,20}(/|per )s(ec(ond)?)?)([^a-z=:]|$)",
    );
    Regex::new(pattern).ok()
});

#[derive(Clone, Debug, PartialEq)]
pub struct OutputDifference {
    /// The first differing line on the baseline and on the other device. `None` if absent.
    pub lines: [Option<String>; 2],
    /// Whether rounding differences in the launches can explain it.
    pub may_be_rounding: bool,
}

/// The values by which a program can describe either of two devices.
#[derive(Default)]
pub struct DeviceIdentity {
    /// Lowercase, and of one device only.
    names: Vec<String>,
    /// The numeric properties that differ.
    number_pairs: Vec<[f64; 2]>,
}

impl DeviceIdentity {
    pub fn new(devices: [&DeviceInfo; 2]) -> Self {
        let mut identity = Self::default();
        for (name, property) in &devices[0].properties.0 {
            let Some(other) = devices[1]
                .properties
                .0
                .get(name)
                .filter(|other| other.value != property.value)
            else {
                continue;
            };
            match (&property.value, &other.value) {
                (PropertyValue::Text(first), PropertyValue::Text(second)) => {
                    for text in [first, second]
                        .into_iter()
                        .filter(|text| text.len() >= MIN_NAME_LENGTH)
                    {
                        identity.names.push(
                            text.to_lowercase()
                                .chars()
                                .take(NAME_PREFIX_LENGTH)
                                .collect(),
                        );
                    }
                }
                (PropertyValue::Number(first), PropertyValue::Number(second))
                    if first.min(second) > &1 =>
                {
                    let units = [1.0, 1024.0, 1e6, 1048576.0, 1e9, 1073741824.0];
                    let pairs = units.map(|unit| [*first as f64 / unit, *second as f64 / unit]);
                    (identity.number_pairs)
                        .extend(pairs.iter().filter(|pair| pair[0].min(pair[1]) >= 1.0));
                }
                _ => {}
            }
        }
        // A driver version can be as short as "7.1".
        let versions = devices.map(|device| device.driver_version().to_lowercase());
        if versions[0] != versions[1] {
            identity
                .names
                .extend(versions.into_iter().filter(|version| !version.is_empty()));
        }
        if devices[0].capabilities.extensions != devices[1].capabilities.extensions {
            identity.names.push("cl_khr_".into());
        }
        identity
    }

    fn is_named_in(&self, line: &str) -> bool {
        let line = line.to_lowercase();
        let is_digit = |c: char| c.is_ascii_digit() || c == '.';
        self.names.iter().any(|name| {
            // A version must not match within a number.
            line.match_indices(name).any(|(offset, _)| {
                !name.chars().all(is_digit)
                    || !(line[..offset].ends_with(is_digit)
                        || line[offset + name.len()..].starts_with(is_digit))
            })
        })
    }
}

/// Returns the non-blank lines, without colours and without text that a carriage return erased.
pub fn split_lines(bytes: &[u8]) -> Vec<String> {
    let text = String::from_utf8_lossy(bytes);
    let text = console::strip_ansi_codes(&text);
    let lines = text
        .lines()
        .filter_map(|line| line.rsplit('\r').find(|part| !part.trim().is_empty()));
    lines.map(String::from).collect()
}

#[derive(Clone)]
struct ParsedLine {
    text: String,
    /// `None` for a number that is noise.
    numbers: Vec<Option<String>>,
}

/// The lines of each template, in order.
type ParsedStream = IndexMap<String, Vec<ParsedLine>>;

fn parse_stream(
    bytes: &[u8],
    identity: &DeviceIdentity,
    ignored: &mut HashSet<String>,
) -> Option<ParsedStream> {
    let (number_pattern, label_pattern, unit_pattern) = (
        NUMBER_PATTERN.as_ref()?,
        TIME_LABEL_PATTERN.as_ref()?,
        TIME_UNIT_PATTERN.as_ref()?,
    );
    let mut stream = ParsedStream::new();
    for text in split_lines(bytes) {
        let mut numbers = Vec::new();
        let mut previous_end = 0;
        for number in number_pattern.find_iter(&text) {
            let is_time = label_pattern.is_match(&text[previous_end..number.start()])
                || unit_pattern.is_match(&text[number.end()..]);
            numbers.push((!is_time).then(|| number.as_str().into()));
            previous_end = number.end();
        }
        // Alignment depends on the widths of the numbers.
        let template =
            String::from_iter(number_pattern.replace_all(&text, "\0").split_whitespace());
        if identity.is_named_in(&text) {
            ignored.insert(template.clone());
        }
        stream
            .entry(template)
            .or_default()
            .push(ParsedLine { text, numbers });
    }
    Some(stream)
}

/// Keeps what all `runs` agree on, and adds the templates whose line count varies to `ignored`.
fn merge_runs(
    runs: &[&StreamContent],
    identity: &DeviceIdentity,
    ignored: &mut HashSet<String>,
) -> Option<ParsedStream> {
    let mut merged = parse_stream(&runs.first()?.bytes, identity, ignored)?;
    let mut seen_hashes = HashSet::from([runs[0].hash]);
    for run in runs.iter().filter(|run| seen_hashes.insert(run.hash)) {
        let stream = parse_stream(&run.bytes, identity, ignored)?;
        ignored.extend(
            stream
                .keys()
                .filter(|key| !merged.contains_key(*key))
                .cloned(),
        );
        for (template, lines) in &mut merged {
            let Some(other_lines) = stream
                .get(template)
                .filter(|other| other.len() == lines.len())
            else {
                ignored.insert(template.clone());
                continue;
            };
            for (line, other) in lines.iter_mut().zip(other_lines) {
                for (number, other_number) in line.numbers.iter_mut().zip(&other.numbers) {
                    number.take_if(|number| Some(&*number) != other_number.as_ref());
                }
            }
        }
    }
    Some(merged)
}

/// Whether a line that only one device gets is about its driver, and not about a result.
fn is_driver_notice(line: &str) -> bool {
    let line = line.to_lowercase();
    let contains_any = |words: &[&str]| words.iter().any(|word| line.contains(word));
    contains_any(&["opencl", "driver", "platform"])
        && !contains_any(&["error", "fail", "wrong", "mismatch"])
}

/// The value of the last digit of a fraction, or 0 for an integer.
fn compute_resolution(number: &str) -> f64 {
    let (mantissa, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
    mantissa.split_once('.').map_or(0.0, |(_, decimals)| {
        10f64.powf(exponent.parse::<f64>().unwrap_or(0.0) - decimals.len() as f64)
    })
}

/// `None` if the numbers are equivalent, and otherwise whether accumulated rounding explains them.
fn compare_numbers(numbers: [&str; 2], identity: &DeviceIdentity) -> Option<bool> {
    if numbers[0] == numbers[1] {
        return None;
    }
    let [Ok(first), Ok(second)] = numbers.map(str::parse::<f64>) else {
        // One changed bit changes a hash entirely.
        return Some(true);
    };
    let (error, magnitude) = ((first - second).abs(), first.abs().max(second.abs()));
    let resolution = compute_resolution(numbers[0]).max(compute_resolution(numbers[1]));
    let is_property = |pair: &[f64; 2]| {
        let max_error = if resolution > 0.0 { resolution } else { 0.999 };
        (pair[0] - first).abs() < max_error && (pair[1] - second).abs() < max_error
    };
    let is_close =
        resolution > 0.0 && error <= (1.001 * resolution).max(RELATIVE_TOLERANCE * magnitude);
    (!is_close && !identity.number_pairs.iter().any(is_property)).then_some(
        error <= MAX_ACCUMULATED_FRACTION * magnitude
            || magnitude < MAX_RESIDUAL
            || !magnitude.is_finite(),
    )
}

fn compare_text(
    runs: [&[&StreamContent]; 2],
    identity: &DeviceIdentity,
    may_have_rounding: bool,
) -> Option<OutputDifference> {
    let mut ignored = HashSet::new();
    let mut streams = [
        merge_runs(runs[0], identity, &mut ignored)?,
        merge_runs(runs[1], identity, &mut ignored)?,
    ];
    for stream in &mut streams {
        stream.retain(|template, _| !ignored.contains(template));
    }
    let quote_line = |line: &ParsedLine| {
        let text = Scrubber::for_current_user().scrub_text(line.text.trim());
        text.chars().take(MAX_QUOTED_WIDTH).collect()
    };
    let mut rounding_difference = None;
    for (template, lines) in &streams[0] {
        for (line, other) in lines
            .iter()
            .zip(streams[1].get(template).into_iter().flatten())
        {
            let pairs = line.numbers.iter().zip(&other.numbers);
            let verdicts =
                pairs.filter_map(|(a, b)| compare_numbers([a.as_ref()?, b.as_ref()?], identity));
            let Some(is_small) = verdicts.min() else {
                continue;
            };
            let difference = OutputDifference {
                lines: [line, other].map(|line| Some(quote_line(line))),
                may_be_rounding: is_small && may_have_rounding,
            };
            if !difference.may_be_rounding {
                return Some(difference);
            }
            rounding_difference.get_or_insert(difference);
        }
    }
    // A slower driver prints more progress lines, and rounding changes an iteration count.
    let extra_lines = [0, 1].map(|side| {
        streams[side].iter().find_map(|(template, lines)| {
            let other_count = streams[1 - side].get(template).map_or(0, Vec::len);
            let line = lines.get(other_count)?;
            let is_expected =
                other_count > 0 && (may_have_rounding || line.numbers.contains(&None));
            (!is_expected && !is_driver_notice(&line.text)).then(|| quote_line(line))
        })
    });
    if extra_lines == [None, None] {
        return rounding_difference;
    }
    Some(OutputDifference {
        lines: extra_lines,
        may_be_rounding: false,
    })
}

/// `runs` has the stream of each run, on the baseline and on the other device.
pub fn compare_streams(
    runs: [&[&StreamContent]; 2],
    identity: &DeviceIdentity,
    may_have_rounding: bool,
) -> Option<OutputDifference> {
    let hashes = runs.map(|runs| HashSet::<u64>::from_iter(runs.iter().map(|run| run.hash)));
    if !hashes[0].is_disjoint(&hashes[1]) {
        return None;
    }
    let mut streams = runs.iter().copied().flatten();
    let is_binary = streams.clone().any(|stream| stream.bytes.contains(&0));
    if !is_binary && !streams.any(|stream| stream.is_truncated) {
        return compare_text(runs, identity, may_have_rounding);
    }
    // Only the start of a long text is known, and its last line is incomplete.
    if !is_binary {
        let heads = runs.map(|runs| Vec::from_iter(runs.iter().map(|run| get_complete_lines(run))));
        if heads[0][0].bytes != heads[1][0].bytes {
            let heads = heads.each_ref().map(Vec::from_iter);
            let difference = compare_text([&heads[0], &heads[1]], identity, may_have_rounding);
            return difference.filter(|difference| !difference.lines.contains(&None));
        }
    }
    (hashes[0].len() == 1 && hashes[1].len() == 1).then(|| OutputDifference {
        lines: runs.map(|runs| Some(format!("data with hash {:016x}", runs[0].hash))),
        may_be_rounding: may_have_rounding,
    })
}

fn get_complete_lines(stream: &StreamContent) -> StreamContent {
    let length = memchr::memrchr(b'\n', &stream.bytes).unwrap_or(0);
    StreamContent {
        bytes: stream.bytes[..length].into(),
        ..*stream
    }
}

#[cfg(test)]
mod tests;
