//! Renders a stack profile as lines of spans, for both front ends and for bug reports.

use std::collections::HashSet;

use indexmap::IndexMap;

use super::recursion::compress_cycles;
use super::{
    CompilerLocation, FunctionId, ProcessActivity, StackFrame, StackProfile, ThreadStack,
    ThreadState,
};
use crate::styled::TextStyle::{Accent, Dim, Heading, Plain, Strong, Warning};
use crate::styled::{StyledLine, StyledSpan};
use crate::text;

/// The headline mentions a recursion from this depth on, as it may have overflowed the stack.
const DEEP_RECURSION_DEPTH: usize = 1000;

/// How much of a profile is rendered.
#[derive(Clone, Copy, Debug)]
pub struct ReportLimits {
    max_function_count: usize,
    max_thread_count: usize,
    /// For each thread.
    max_frame_count: usize,
}

impl ReportLimits {
    pub const BRIEF: Self = Self {
        max_function_count: 5,
        max_thread_count: 1,
        max_frame_count: 12,
    };
    pub const FULL: Self = Self {
        max_function_count: 15,
        max_thread_count: 8,
        max_frame_count: 64,
    };
}

impl StackProfile {
    /// The stages and passes with their sample counts, the most frequent first.
    pub fn list_locations(&self) -> Vec<(&CompilerLocation, u32)> {
        let counts = self.location_counts.iter();
        let mut locations: Vec<_> = counts.map(|(location, count)| (location, *count)).collect();
        locations.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
        locations
    }

    pub fn find_wait_reason(&self) -> Option<&str> {
        match self.find_activity()? {
            ProcessActivity::Blocked(wait) => Some(wait),
            _ => None,
        }
    }

    /// Such as "In the optimizer, pass GVNPass". `None` until something is known.
    pub fn format_summary_line(&self) -> Option<String> {
        let position = match (self.find_compiler_location(), self.find_current_function()) {
            (Some(location), _) if location.pass_name.is_some() => Some(format!("the {location}")),
            (Some(location), Some(id)) => {
                Some(format!("the {location}, at {}", self.describe_function(id)))
            }
            (_, id) => id.map(|id| self.describe_function(id)),
        };
        let position = position.map(|position| position + &self.describe_deep_recursion());
        match (self.find_wait_reason(), position, &self.access_error) {
            (Some(wait), Some(position), _) => Some(format!("Waiting on {wait}, in {position}")),
            (Some(wait), None, _) => Some(format!("Waiting on {wait}")),
            (None, Some(position), _) => Some(format!("In {position}")),
            (None, None, error) => Some(format!("No stack samples: {}", error.as_ref()?)),
        }
    }

    fn describe_deep_recursion(&self) -> String {
        let depths = self.recursion_depths.iter();
        match depths.max_by_key(|(id, depth)| (**depth, **id)) {
            Some((&id, &depth)) if depth >= DEEP_RECURSION_DEPTH => {
                format!("; {} recurses {depth} deep", self.get_function(id).name)
            }
            _ => String::new(),
        }
    }

    /// A function's name and, if it has no symbol, its nearest named caller.
    pub fn describe_function(&self, function_id: FunctionId) -> String {
        let function = self.get_function(function_id);
        if function.is_named {
            return function.name.clone();
        }
        let find_caller = |stack: &Vec<FunctionId>| {
            let callers = stack
                .iter()
                .rev()
                .skip_while(|other| **other != function_id);
            callers
                .map(|function_id| self.get_function(*function_id))
                .find(|caller| caller.is_named)
        };
        match self.sample_counts_by_stack.keys().find_map(find_caller) {
            Some(caller) => format!("{} under {}", function.name, caller.name),
            None => function.name.clone(),
        }
    }
}

pub fn format_percentage(fraction: f64) -> String {
    format!("{:.0}%", fraction * 100.0)
}

/// Renders everything but the headline.
pub fn render_profile(profile: &StackProfile, limits: ReportLimits) -> Vec<StyledLine> {
    let mut lines = Vec::new();
    if let Some(error) = &profile.access_error
        && profile.sample_count > 0
    {
        lines.push(vec![StyledSpan::new(
            format!("Incomplete: {error}"),
            Warning,
        )]);
    }
    if profile.sample_count > 1 && profile.find_wait_reason().is_none() {
        lines.extend(render_locations(profile, limits));
        lines.extend(render_functions(profile, limits));
    }
    lines.extend(render_threads(profile, limits));
    lines.extend(render_stripped_libraries(profile));
    lines
}

/// The headline and the full profile as plain text.
pub fn format_profile(profile: &StackProfile) -> String {
    let lines = render_profile(profile, ReportLimits::FULL).into_iter();
    let lines = lines.map(|line| line.into_iter().map(|span| span.text).collect());
    let lines: Vec<String> = profile
        .format_summary_line()
        .into_iter()
        .chain(lines)
        .collect();
    lines.join("\n")
}

fn render_heading(text: impl Into<String>) -> StyledLine {
    vec![StyledSpan::new(text, Heading)]
}

fn render_fraction(profile: &StackProfile, sample_count: u32) -> StyledSpan {
    let percentage = format_percentage(profile.compute_sample_fraction(sample_count));
    StyledSpan::new(format!("  {percentage:>4}"), Plain)
}

fn render_locations(profile: &StackProfile, limits: ReportLimits) -> Vec<StyledLine> {
    let locations = profile.list_locations();
    if locations.len() < 2 {
        return Vec::new();
    }
    let rows = locations.into_iter().take(limits.max_function_count);
    let rows = rows.map(|(location, count)| {
        vec![
            render_fraction(profile, count),
            StyledSpan::new(format!("  {location}"), Plain),
        ]
    });
    std::iter::once(render_heading("Compiler stages"))
        .chain(rows)
        .collect()
}

fn render_functions(profile: &StackProfile, limits: ReportLimits) -> Vec<StyledLine> {
    let sample_count = text::format_count(profile.sample_count as usize, "sample");
    let mut lines = vec![render_heading(format!(
        "Hottest functions in {sample_count} (self %, total %)"
    ))];
    let times = profile.list_function_times().into_iter();
    for time in times
        .filter(|time| time.self_sample_count > 0)
        .take(limits.max_function_count)
    {
        let function = profile.get_function(time.function_id);
        let note = match (time.named_caller_id, function.library_name()) {
            (Some(caller), _) => format!("  under {}", profile.get_function(caller).name),
            (None, Some(library)) if function.is_named => format!("  {library}"),
            _ => String::new(),
        };
        lines.push(vec![
            render_fraction(profile, time.self_sample_count),
            render_fraction(profile, time.total_sample_count),
            StyledSpan::new(format!("  {}", function.name), Strong),
            StyledSpan::new(note, Dim),
        ]);
    }
    lines
}

/// Threads with equal stacks, such as a driver's idle pool, are listed once.
fn render_threads(profile: &StackProfile, limits: ReportLimits) -> Vec<StyledLine> {
    let mut groups: IndexMap<_, Vec<&ThreadStack>> = IndexMap::new();
    for thread in &profile.thread_stacks {
        let key = (&thread.state, &thread.frames, thread.pid);
        groups.entry(key).or_default().push(thread);
    }
    let mut groups = Vec::from_iter(groups.into_values());
    if profile.find_wait_reason().is_none() {
        groups.sort_by_key(|group| group[0].state != ThreadState::Running);
    }
    let mut lines = Vec::new();
    for group in groups.iter().take(limits.max_thread_count) {
        let thread = group[0];
        let others = match group.len() - 1 {
            0 => String::new(),
            count => format!(" and {count} more"),
        };
        let subject = format!("Thread {} ({}){others}", thread.thread_id, thread.name);
        lines.push(render_heading(match &thread.state {
            ThreadState::Running if thread.frames.is_empty() => {
                format!("{subject}, running; its stack was not sampled")
            }
            ThreadState::Running => format!("{subject}, running"),
            ThreadState::Blocked(wait) => format!("{subject}, waiting on {wait}"),
            ThreadState::Crashed => {
                format!(
                    "Backtrace, {}",
                    text::format_count(thread.frames.len(), "frame")
                )
            }
        }));
        lines.extend(render_backtrace(
            profile,
            &thread.frames,
            limits.max_frame_count,
        ));
    }
    let omitted_count: usize = groups
        .iter()
        .skip(limits.max_thread_count)
        .map(Vec::len)
        .sum();
    if omitted_count > 0 {
        let threads = text::format_count(omitted_count, "more thread");
        lines.push(vec![StyledSpan::new(format!("and {threads}"), Dim)]);
    }
    lines
}

/// Abbreviates cycles, and then omits the middle if there are over `max_line_count` lines.
fn render_backtrace(
    profile: &StackProfile,
    frames: &[StackFrame],
    max_line_count: usize,
) -> Vec<StyledLine> {
    let mut lines = Vec::new();
    let mut frame_index = 0;
    for run in compress_cycles(frames) {
        let indexed_frames = (frame_index..).zip(&run.frames);
        lines.extend(indexed_frames.map(|(index, frame)| render_frame(profile, index, frame)));
        if run.repeat_count > 1 {
            let last_index = frame_index + run.frames.len() - 1;
            let subject = match run.frames.len() {
                1 => format!("frame {frame_index} occurs"),
                _ => format!("frames {frame_index} to {last_index} occur"),
            };
            let note = format!("  {:>6}  {subject} {} times", "…", run.repeat_count);
            lines.push(vec![StyledSpan::new(note, Accent)]);
        }
        frame_index += run.frames.len() * run.repeat_count;
    }
    if lines.len() > max_line_count + 1 {
        let omitted = max_line_count * 3 / 4..lines.len() - max_line_count / 4;
        let note = format!("  {:>6}  {} lines omitted", "…", omitted.len());
        lines.splice(omitted, [vec![StyledSpan::new(note, Dim)]]);
    }
    lines
}

fn render_frame(profile: &StackProfile, index: usize, frame: &StackFrame) -> StyledLine {
    let function = profile.get_function(frame.function_id);
    let address = match function.library_name() {
        Some(library) => format!("{library}+{:#x}", frame.offset_bytes),
        None => format!("{:#x}", frame.offset_bytes),
    };
    let (name, note) = if function.is_named || function.library.is_none() {
        (function.name.clone(), format!("  {address}"))
    } else {
        (address, String::new())
    };
    vec![
        StyledSpan::new(format!("  {index:>6}  "), Dim),
        StyledSpan::new(name, Plain),
        StyledSpan::new(note, Dim),
    ]
}

/// A vendor needs the build id to resolve an offset.
fn render_stripped_libraries(profile: &StackProfile) -> Vec<StyledLine> {
    let sampled_ids = profile.sample_counts_by_stack.keys().flatten();
    let unnamed: HashSet<_> = (sampled_ids.map(|&id| profile.get_function(id)))
        .filter(|function| !function.is_named)
        .filter_map(|function| function.library.as_deref())
        .map(std::ptr::from_ref)
        .collect();
    let mut lines: Vec<StyledLine> = (profile.list_libraries().into_iter())
        .filter(|library| unnamed.contains(&std::ptr::from_ref(*library)))
        .map(|library| {
            let build_id = library.build_id.as_deref().unwrap_or("none");
            vec![
                StyledSpan::new(format!("  {}", library.name), Plain),
                StyledSpan::new(format!("  build id {build_id}"), Dim),
            ]
        })
        .collect();
    if !lines.is_empty() {
        lines.insert(
            0,
            render_heading("Stripped libraries (install their debug packages for function names)"),
        );
    }
    lines
}
