//! The JSON form of a stack profile.

use serde_json::{Value, json};

use super::recursion::compress_cycles;
use super::{ProcessActivity, StackProfile, ThreadStack, ThreadState};

const MAX_FUNCTION_COUNT: usize = 200;
const MAX_FRAME_COUNT: usize = 500;

impl ProcessActivity {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Busy => "busy",
            Self::Blocked(_) => "blocked",
            Self::Stopped => "stopped",
            Self::Crashed => "crashed",
        }
    }
}

impl StackProfile {
    pub fn to_json(&self) -> Value {
        let times = self.list_function_times();
        let functions = times.iter().take(MAX_FUNCTION_COUNT).map(|time| {
            let function = self.get_function(time.function_id);
            json!({
                "name": function.name,
                "library": function.library_name().unwrap_or_default(),
                "fraction": self.compute_sample_fraction(time.self_sample_count),
                "total_fraction": self.compute_sample_fraction(time.total_sample_count),
                "offset": function.address,
                "named_caller": time.named_caller_id.map(|id| &self.get_function(id).name),
                "recursion_depth": self.recursion_depths.get(&time.function_id),
            })
        });
        let stages = self.list_locations().into_iter().map(|(location, count)| {
            json!({
                "stage": location.stage,
                "pass": location.pass_name,
                "fraction": self.compute_sample_fraction(count),
            })
        });
        let libraries = self.list_libraries().into_iter().map(|library| {
            json!({
                "name": library.name,
                "path": library.path.to_string_lossy(),
                "build_id": library.build_id,
                "stripped": library.is_stripped,
                "debug_file": library.debug_path.as_ref().map(|path| path.to_string_lossy()),
            })
        });
        let threads = self
            .thread_stacks
            .iter()
            .map(|thread| self.serialize_thread(thread));
        let location = self.find_compiler_location();
        json!({
            "sample_count": self.sample_count,
            "state": self.find_activity().map(ProcessActivity::name),
            "waiting_on": self.find_wait_reason(),
            "api_call": self.find_api_call(),
            "stage": location.map(|location| location.stage),
            "pass": location.and_then(|location| location.pass_name.as_ref()),
            "stages": Value::from_iter(stages),
            "functions": Value::from_iter(functions),
            "libraries": Value::from_iter(libraries),
            "threads": Value::from_iter(threads),
            "error": self.access_error.as_ref().map(ToString::to_string),
        })
    }

    fn serialize_thread(&self, thread: &ThreadStack) -> Value {
        let runs = compress_cycles(&thread.frames);
        let frames = runs.iter().flat_map(|run| {
            run.frames.iter().map(|frame| {
                let function = self.get_function(frame.function_id);
                json!({
                    "name": function.name,
                    "library": function.library_name().unwrap_or_default(),
                    "offset": frame.offset_bytes,
                    "repeat_count": run.repeat_count,
                })
            })
        });
        let (state, wait) = match &thread.state {
            ThreadState::Running => ("busy", None),
            ThreadState::Blocked(wait) => ("blocked", Some(wait)),
            ThreadState::Crashed => ("crashed", None),
        };
        let has_ids = thread.state != ThreadState::Crashed;
        json!({
            "pid": has_ids.then_some(thread.pid),
            "id": has_ids.then_some(thread.thread_id),
            "name": thread.name,
            "state": state,
            "waiting_on": wait,
            "depth": thread.frames.len(),
            "frames": Value::from_iter(frames.take(MAX_FRAME_COUNT)),
        })
    }
}
