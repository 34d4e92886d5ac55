//! Reads the durations of finished commands from within the program's own calls.
//!
//! The library retains each command's event until then. An event retains its queue, its context and
//! on some drivers its buffers, so finished events are released before any call that could observe
//! the difference.

use super::builds;
use super::call::{DispatchTable, GET_EVENT_INFO, GET_PROFILING_INFO, HookedCall, RELEASE_EVENT};
use super::capture::deferred;
use super::state::TracedProcess;
use super::system;

pub const COMMAND_END: usize = 0x1283;
const COMMAND_QUEUED: usize = 0x1280;
const COMMAND_START: usize = 0x1282;
const EVENT_REFERENCE_COUNT: usize = 0x11D2;
const EVENT_COMMAND_TYPE: usize = 0x11D1;
pub const EVENT_STATUS: usize = 0x11D3;

const BATCH_SIZE: usize = 32;
/// Without a blocking call, a queue is polled after this many commands or after the period.
const MAX_UNPOLLED_COUNT: u32 = 1024;
const POLL_PERIOD_NANOSECONDS: u64 = 10_000_000;

#[derive(Clone, Copy, Default)]
pub struct PendingCommand {
    pub event_handle: usize,
    pub series_id: u32,
    pub shape_id: u32,
    pub is_captured: bool,
    pub sample_weight: u32,
    /// The stage that ends with this command, or 0.
    pub stage_id: u64,
    pub enqueued_at: u64,
}

pub unsafe fn add_pending_command(process: &TracedProcess, handle: usize, pending: PendingCommand) {
    let is_due = process
        .lock_state()
        .queues
        .get_mut(&handle)
        .is_some_and(|queue| {
            queue.pending_commands.push_back(pending);
            queue.unpolled_count += 1;
            queue.unpolled_count >= MAX_UNPOLLED_COUNT
                || pending.enqueued_at > queue.polled_at + POLL_PERIOD_NANOSECONDS
        });
    if is_due {
        unsafe { deferred::collect_captures(process) };
        while unsafe { collect_batch(process, handle, pending.enqueued_at, None) } {}
    }
}

pub unsafe fn collect_all_timings(process: &TracedProcess) {
    unsafe { collect_after_wait(process, None) }
}

/// `wait_interval` is the start and end of a blocking call. The commands that it waited for
/// validate the device's clock.
pub unsafe fn collect_after_wait(process: &TracedProcess, wait_interval: Option<(u64, u64)>) {
    unsafe { deferred::collect_captures(process) };
    let mut min_handle = 0;
    loop {
        let mut state = process.lock_state();
        let mut queues = state.queues.range(min_handle..);
        let Some((&handle, _)) = queues.find(|(_, queue)| !queue.pending_commands.is_empty())
        else {
            return state.queues.retain(|_, queue| {
                queue.reference_count > 0 || !queue.pending_commands.is_empty()
            });
        };
        drop(state);
        while unsafe { collect_batch(process, handle, 0, wait_interval) } {}
        min_handle = handle + 1;
    }
}

/// Collects up to [`BATCH_SIZE`] commands of a queue. Returns whether more may have finished.
unsafe fn collect_batch(
    process: &TracedProcess,
    handle: usize,
    now: u64,
    wait_interval: Option<(u64, u64)>,
) -> bool {
    let Some(mut batch) = CommandBatch::take_from_queue(process, handle, now) else {
        return false;
    };
    unsafe { batch.poll_events(process) };
    if let Some(wait_interval) = wait_interval {
        batch.report_clock_ratio(process, wait_interval);
    }

    let mut state = process.lock_state();
    let mut queue_id = 0;
    let mut clock_offset = batch.clock_offset_nanoseconds;
    let mut has_more = false;
    if let Some(queue) = state.queues.get_mut(&handle) {
        let unfinished = &batch.commands[batch.finished_count..batch.command_count];
        for command in unfinished.iter().rev() {
            if batch.is_in_order {
                queue.pending_commands.push_front(*command);
            } else {
                // A long-blocked command must not delay the collection of later ones.
                queue.pending_commands.push_back(*command);
            }
        }
        // The host timestamp is taken before the device's, so the largest offset is the most exact.
        queue.clock_offset_nanoseconds = queue.clock_offset_nanoseconds.max(clock_offset);
        clock_offset = queue.clock_offset_nanoseconds;
        queue_id = queue.queue_id;
        let has_progressed =
            unfinished.is_empty() || (!batch.is_in_order && batch.finished_count > 0);
        has_more = has_progressed && queue.pending_commands.len() > unfinished.len();
    }
    for (command, (start, end)) in batch.iter_timed_commands() {
        let host_start = start.wrapping_add_signed(clock_offset.unwrap_or(0));
        process
            .channel
            .add_span(command, queue_id, host_start, end - start);
    }
    has_more
}

/// Commands that were removed from a queue, so that their events are queried without the lock.
struct CommandBatch {
    next_table: &'static DispatchTable,
    is_in_order: bool,
    /// The first `finished_count` have finished, and the first `length` are valid.
    commands: [PendingCommand; BATCH_SIZE],
    /// The start and end of each finished command on the device's clock.
    execution_intervals: [Option<(u64, u64)>; BATCH_SIZE],
    command_count: usize,
    finished_count: usize,
    clock_offset_nanoseconds: Option<i64>,
}

impl CommandBatch {
    fn take_from_queue(process: &TracedProcess, handle: usize, now: u64) -> Option<Self> {
        let mut state = process.lock_state();
        let queue = state.queues.get_mut(&handle)?;
        let length = queue.pending_commands.len().min(BATCH_SIZE);
        let mut commands = [PendingCommand::default(); BATCH_SIZE];
        for (slot, command) in commands
            .iter_mut()
            .zip(queue.pending_commands.drain(..length))
        {
            *slot = command;
        }
        queue.unpolled_count = 0;
        queue.polled_at = queue.polled_at.max(now);
        Some(Self {
            next_table: queue.next_table,
            is_in_order: queue.is_in_order,
            commands,
            execution_intervals: [None; BATCH_SIZE],
            command_count: length,
            finished_count: 0,
            clock_offset_nanoseconds: None,
        })
    }

    /// Reads and releases the events of finished commands, and moves those to the front.
    unsafe fn poll_events(&mut self, process: &TracedProcess) {
        let table = self.next_table;
        let query_status = |event| {
            unsafe { table.query_value::<i32>(GET_EVENT_INFO, &[event, EVENT_STATUS]) }
                .unwrap_or(-1)
        };
        // Each query contends with the driver's threads for a lock. In an in-order queue, the last
        // command's completion implies that of all others.
        let has_all_finished = self.is_in_order
            && self.command_count > 1
            && query_status(self.commands[self.command_count - 1].event_handle) == 0;
        for index in 0..self.command_count {
            let PendingCommand {
                event_handle: event,
                stage_id,
                enqueued_at,
                ..
            } = self.commands[index];
            let status = if has_all_finished {
                0
            } else {
                query_status(event)
            };
            let interval = match status {
                1.. if self.is_in_order => break,
                1.. => continue,
                0 => unsafe { query_interval(table, event) },
                _ => None,
            };
            if self.clock_offset_nanoseconds.is_none()
                && let Some((start, _)) = interval
            {
                let queued_at = unsafe { query_timestamp(table, event, COMMAND_QUEUED) };
                let queued_at = queued_at
                    .filter(|timestamp| *timestamp != 0)
                    .unwrap_or(start);
                self.clock_offset_nanoseconds = Some(enqueued_at.wrapping_sub(queued_at) as i64);
            }
            unsafe { table.call_function(RELEASE_EVENT, &[event]) };
            builds::end_stage(process, stage_id);
            self.execution_intervals[self.finished_count] = interval;
            self.commands.swap(self.finished_count, index);
            self.finished_count += 1;
        }
    }

    fn iter_timed_commands(&self) -> impl Iterator<Item = (&PendingCommand, (u64, u64))> {
        let finished = self
            .commands
            .iter()
            .zip(&self.execution_intervals)
            .take(self.finished_count);
        finished.filter_map(|(command, interval)| Some((command, (*interval)?)))
    }

    /// Compares both clocks from the first command's enqueue to the last command's end.
    fn report_clock_ratio(&self, process: &TracedProcess, (wait_start, wait_end): (u64, u64)) {
        let mut commands = self.iter_timed_commands();
        let (Some(clock_offset), Some((first, (start, end)))) =
            (self.clock_offset_nanoseconds, commands.next())
        else {
            return;
        };
        let host_nanoseconds = system::read_monotonic_clock()
            .saturating_sub(first.enqueued_at)
            .max(1);
        let queued_at = first.enqueued_at.wrapping_sub(clock_offset as u64);
        let queued_nanoseconds = start.saturating_sub(queued_at).min(host_nanoseconds / 2);
        let last_end = commands.map(|(_, (_, end))| end).fold(end, u64::max);
        let device_nanoseconds = queued_nanoseconds + (last_end - start);
        // The call can only have been blocked on the last batch of a queue.
        let waited_nanoseconds = if self.command_count < BATCH_SIZE {
            wait_end.saturating_sub(wait_start.max(first.enqueued_at))
        } else {
            0
        };
        let ratio = device_nanoseconds as f64 / host_nanoseconds as f64;
        process
            .channel
            .add_clock_reading(first.series_id, ratio, waited_nanoseconds);
    }
}

unsafe fn query_timestamp(next_table: &DispatchTable, event: usize, name: usize) -> Option<u64> {
    unsafe { next_table.query_value(GET_PROFILING_INFO, &[event, name]) }
}

/// A driver without a profiling clock returns small constants, and some return an end before the
/// start.
unsafe fn query_interval(next_table: &DispatchTable, event: usize) -> Option<(u64, u64)> {
    let (start, end) = unsafe {
        (
            query_timestamp(next_table, event, COMMAND_START)?,
            query_timestamp(next_table, event, COMMAND_END)?,
        )
    };
    (start > 16 && end >= start).then_some((start, end))
}

/// Forwards a query, first releasing finished events if they would affect the reference count that
/// it returns.
pub unsafe fn get_object_info(call: &mut HookedCall, reference_count_parameter: usize) {
    unsafe {
        if call.get_u32_argument(1) == reference_count_parameter {
            collect_all_timings(call.process);
        }
        call.forward_to_driver();
    }
}

pub unsafe fn get_event_info(call: &mut HookedCall) {
    let event = call.arguments[0];
    let value = call.arguments[3] as *mut i32;
    if call.get_u32_argument(1) == EVENT_COMMAND_TYPE {
        deferred::redirect_event_query(call);
    }
    unsafe {
        get_object_info(call, EVENT_REFERENCE_COUNT);
        if call.status_code != 0 || value.is_null() {
            return;
        }
        match call.get_u32_argument(1) {
            EVENT_STATUS if value.read_unaligned() <= 0 => collect_all_timings(call.process),
            EVENT_REFERENCE_COUNT => {
                let state = call.process.lock_state();
                let is_retained = state
                    .queues
                    .values()
                    .flat_map(|queue| &queue.pending_commands)
                    .any(|command| command.event_handle == event);
                value.write_unaligned(value.read_unaligned() - i32::from(is_retained));
            }
            _ => {}
        }
    }
}

/// Drops the timing of commands still running in a released queue, so that the context is destroyed
/// when they finish.
pub unsafe fn release_context(call: &mut HookedCall) {
    let process = call.process;
    let context = call.arguments[0];
    let is_abandoned = |queue: &super::queues::TracedQueue| {
        queue.reference_count == 0 && queue.context_handle == context
    };
    unsafe {
        collect_all_timings(process);
        let abandoned: Vec<_> = process
            .lock_state()
            .queues
            .extract_if(.., |_, queue| is_abandoned(queue))
            .collect();
        for (_, queue) in abandoned {
            for pending in queue.pending_commands {
                queue
                    .next_table
                    .call_function(RELEASE_EVENT, &[pending.event_handle]);
                builds::end_stage(process, pending.stage_id);
            }
        }
        call.forward_to_driver();
    }
}
