//! A program ready to launch: its kernels, and its arguments on the device.

use std::rc::Rc;

use indexmap::IndexSet;

use super::binding::{BoundArgument, DeviceBuffer, bind_arguments, get_kernel_arg};
use super::host_data::HostData;
use super::pool::BufferPool;
use super::setup::{check_memory_limits, create_kernels};
use super::{ProfileCache, TimelineSpan};
use crate::element::ElementType;
use crate::measure::TimingSample;
use crate::opencl::{self, Arg, Buffer, CommandEvent, Context, Kernel};
use crate::outcome::{Failure, Phase};
use crate::profile::plan::{FillPattern, KernelSequence, MemoryObject};
use crate::runtime::worker::DeviceSession;
use crate::verify::{HostBuffer, POISON_BYTE, Perturbation, Perturber};

pub struct ProgramInstance<'a> {
    pub program: KernelSequence,
    context: &'a Context,
    /// One for each step.
    kernels: Vec<Rc<Kernel>>,
    arguments: Vec<BoundArgument<'a>>,
    /// The transfers and launches since the latest [`Self::run_from_start`].
    timeline_commands: Vec<TimelineCommand>,
    /// Whether the device holds perturbed inputs.
    is_perturbed: bool,
}

struct TimelineCommand {
    name: String,
    is_kernel: bool,
    event: CommandEvent,
}

impl<'a> ProgramInstance<'a> {
    pub fn new(
        session: &mut DeviceSession<'a>,
        cache: &mut ProfileCache,
        compiled_program: &opencl::Program,
        program: &KernelSequence,
    ) -> Result<Self, Failure> {
        let context = session.context;
        let (kernels, is_writable) = create_kernels(session, cache, compiled_program, program)?;
        session.enter_phase(Phase::Prepare);
        check_memory_limits(session, program)?;
        let arguments = bind_arguments(context, cache, &program.args, &is_writable)?;
        let mut instance = Self {
            program: program.clone(),
            context,
            kernels,
            arguments,
            timeline_commands: Vec::new(),
            is_perturbed: false,
        };
        instance.allocate_read_buffers(&mut cache.buffer_pool);
        Ok(instance)
    }

    /// Page faults would otherwise lengthen the next read of the outputs, and its lease.
    pub fn allocate_read_buffers(&mut self, pool: &mut BufferPool) {
        for buffer in self.buffers_mut() {
            if buffer.memory_object.is_output && buffer.read_buffer.is_empty() {
                buffer.read_buffer = pool.take_host_buffer(buffer.memory_object.size_bytes());
            }
        }
    }

    pub fn release_buffers(self, pool: &mut BufferPool) {
        for argument in self.arguments {
            if let BoundArgument::Memory(buffer) = argument {
                buffer.storage.release_to_pool(pool);
                if buffer.memory_object.is_output {
                    pool.add_host_buffer(buffer.read_buffer);
                }
            }
        }
    }

    pub fn buffers_mut(&mut self) -> impl Iterator<Item = &mut DeviceBuffer<'a>> {
        self.arguments
            .iter_mut()
            .filter_map(|argument| match argument {
                BoundArgument::Memory(buffer) => Some(&mut **buffer),
                _ => None,
            })
    }

    /// The scalars, and the initial contents of the buffers that have any.
    pub fn list_inputs(&self) -> Vec<HostBuffer> {
        let mut inputs = Vec::new();
        for argument in &self.arguments {
            inputs.extend_from_slice(match argument {
                BoundArgument::Scalar(value) => value.field_buffers(),
                BoundArgument::Memory(buffer) if buffer.memory_object.fill_pattern.has_data() => {
                    buffer.initial_data.field_buffers()
                }
                _ => &[],
            });
        }
        inputs
    }

    /// Writes every buffer, with `poison` in those that the kernels must write, and runs once.
    pub fn run_from_start(&mut self, poison: u8) -> Result<TimingSample, Failure> {
        self.timeline_commands = self.write_buffers(poison)?;
        let (sample, events) = self.launch_steps(None)?;
        let launches = self.program.steps.iter().zip(events);
        self.timeline_commands
            .extend(launches.map(|(step, event)| TimelineCommand {
                name: step.kernel_name.clone(),
                is_kernel: true,
                event,
            }));
        Ok(sample)
    }

    /// Restores what the last run changed, outside the timing, and runs once.
    pub fn restore_and_run(&mut self) -> Result<TimingSample, Failure> {
        self.restore_perturbed_inputs()?;
        for buffer in self.buffers_mut().filter(|buffer| buffer.needs_restore) {
            buffer.storage.write_data(&buffer.initial_data.bytes)?;
        }
        Ok(self.launch_steps(None)?.0)
    }

    /// For each memory object that a run changes, a copy of its initial data on the device, if it
    /// is a buffer. The device would be idle during a write from the host.
    pub fn upload_initial_data(&mut self) -> opencl::Result<Vec<Option<Buffer<u8>>>> {
        let context = self.context;
        let upload = |buffer: &mut DeviceBuffer| {
            let destination = buffer.storage.buffer_mut();
            (destination.map(|_| context.upload_buffer(&buffer.initial_data.bytes))).transpose()
        };
        let changed_buffers = self.buffers_mut().filter(|buffer| buffer.needs_restore);
        changed_buffers.map(upload).collect()
    }

    /// Restores what the last run changed, from the `copies` of [`Self::upload_initial_data`].
    pub fn enqueue_restoration(&mut self, copies: &[Option<Buffer<u8>>]) -> opencl::Result<()> {
        let context = self.context;
        let changed_buffers = self.buffers_mut().filter(|buffer| buffer.needs_restore);
        for (buffer, copy) in changed_buffers.zip(copies) {
            match (copy, buffer.storage.buffer_mut()) {
                (Some(copy), Some(destination)) => context.copy_buffer(copy, destination)?,
                _ => _ = buffer.storage.write_data(&buffer.initial_data.bytes)?,
            }
        }
        Ok(())
    }

    /// Returns the outputs for perturbed inputs.
    pub fn run_perturbed(
        &mut self,
        perturbation: Perturbation,
        perturber: &mut Perturber,
    ) -> Result<Vec<HostBuffer>, Failure> {
        self.is_perturbed = true;
        for buffer in self.buffers_mut() {
            if buffer.memory_object.fill_pattern.has_data() {
                let bytes = buffer
                    .initial_data
                    .apply_perturbation(perturbation, perturber);
                buffer.storage.write_data(&bytes)?;
            } else if buffer.memory_object.fill_pattern == FillPattern::Poison {
                buffer.storage.write_data(&buffer.initial_data.bytes)?;
            }
        }
        self.launch_steps(Some(perturbation))?;
        Ok(self.read_outputs()?)
    }

    fn restore_perturbed_inputs(&mut self) -> opencl::Result<()> {
        if self.is_perturbed {
            self.write_buffers(POISON_BYTE)?;
        }
        Ok(())
    }

    /// Writes the initial data, with `poison` in the buffers that the kernels must write.
    fn write_buffers(&mut self, poison: u8) -> opencl::Result<Vec<TimelineCommand>> {
        self.is_perturbed = false;
        let mut commands = Vec::new();
        for buffer in self.buffers_mut() {
            let transfer = match buffer.memory_object.fill_pattern {
                FillPattern::Uninitialized => continue,
                FillPattern::Poison if poison != POISON_BYTE => buffer
                    .storage
                    .write_data(&vec![poison; buffer.memory_object.size_bytes()])?,
                _ => buffer.storage.write_data(&buffer.initial_data.bytes)?,
            };
            commands.extend(transfer.map(|event| TimelineCommand {
                name: format!("write {}", buffer.initial_data.name),
                is_kernel: false,
                event,
            }));
        }
        Ok(commands)
    }

    /// Resolves the arguments, and returns a function that enqueues every step.
    pub fn prepare_steps(
        &self,
        perturbation: Option<Perturbation>,
    ) -> impl FnOnce() -> opencl::Result<Vec<CommandEvent>> {
        let get_arg = |index: &usize| get_kernel_arg(&self.arguments, *index, perturbation);
        let steps = &self.program.steps;
        let args: Vec<Vec<Arg>> = steps
            .iter()
            .map(|step| step.arg_indices.iter().map(get_arg).collect())
            .collect();
        move || {
            let launches = steps.iter().zip(&self.kernels).zip(&args);
            launches
                .map(|((step, kernel), args)| {
                    self.context.launch_kernel_at(
                        kernel,
                        args,
                        step.global_offset.as_deref(),
                        &step.global_size,
                        step.local_size.as_deref(),
                    )
                })
                .collect()
        }
    }

    fn launch_steps(
        &self,
        perturbation: Option<Perturbation>,
    ) -> Result<(TimingSample, Vec<CommandEvent>), Failure> {
        let steps = &self.program.steps;
        let enqueue = self.prepare_steps(perturbation);
        TimingSample::measure_with_events(self.context, enqueue).map_err(|error| {
            match error.is_launch_rejected() {
                true => {
                    let launches: IndexSet<String> =
                        steps.iter().map(ToString::to_string).collect();
                    Failure::unsupported(format!(
                        "kernel launch rejected ({}): {error}",
                        Vec::from_iter(launches).join("; ")
                    ))
                }
                false => error.into(),
            }
        })
    }

    /// A struct output has one buffer for each field.
    pub fn read_outputs(&mut self) -> opencl::Result<Vec<HostBuffer>> {
        let contents = self.read_buffers(|memory| memory.is_output)?;
        let buffers = self
            .buffers_mut()
            .filter(|buffer| buffer.memory_object.is_output);
        let mut outputs = Vec::new();
        for (buffer, raw) in buffers.zip(contents) {
            let data = HostData::new(&raw.name, &buffer.memory_object.element_type, raw.bytes);
            outputs.extend_from_slice(data.field_buffers());
            // A struct's fields are copies, so its bytes can take the next read.
            buffer.read_buffer = Rc::into_inner(data.bytes).unwrap_or_default();
        }
        Ok(outputs)
    }

    /// Returns the raw bytes of each memory object.
    pub fn read_all_buffers(&mut self) -> opencl::Result<Vec<HostBuffer>> {
        self.read_buffers(|_| true)
    }

    fn read_buffers(
        &mut self,
        is_selected: fn(&MemoryObject) -> bool,
    ) -> opencl::Result<Vec<HostBuffer>> {
        let mut contents = Vec::new();
        let mut commands = Vec::new();
        for buffer in self
            .buffers_mut()
            .filter(|buffer| is_selected(&buffer.memory_object))
        {
            let (bytes, event) = buffer
                .storage
                .read_data(std::mem::take(&mut buffer.read_buffer))?;
            let name = &buffer.initial_data.name;
            commands.extend(event.map(|event| TimelineCommand {
                name: format!("read {name}"),
                is_kernel: false,
                event,
            }));
            contents.push(HostBuffer::new(name, ElementType::BYTE, bytes));
        }
        // Only the first read after a run belongs to its timeline.
        if self
            .timeline_commands
            .last()
            .is_some_and(|command| command.is_kernel)
        {
            self.timeline_commands.extend(commands);
        }
        Ok(contents)
    }

    /// Reuses the memory of outputs that have been checked.
    pub fn recycle_outputs(&mut self, outputs: Vec<HostBuffer>) {
        for output in outputs.into_iter().filter(|output| output.field.is_none()) {
            let has_name = |buffer: &&mut DeviceBuffer| buffer.initial_data.name == output.name;
            if let Some(buffer) = self.buffers_mut().find(has_name) {
                buffer.read_buffer = output.into_bytes().unwrap_or_default();
            }
        }
    }

    /// After a run, finds the inputs that it left unchanged though they are not `const`. Restoring
    /// those before each timing would be slow, and would disturb the caches. `unchanged_inputs`
    /// caches the result between calls.
    pub fn skip_unchanged_inputs(
        &mut self,
        unchanged_inputs: &mut Vec<MemoryObject>,
    ) -> Result<(), Failure> {
        if self.is_perturbed {
            self.restore_and_run()?;
        }
        for buffer in self
            .buffers_mut()
            .filter(|buffer| buffer.needs_restore && !buffer.memory_object.is_output)
        {
            if !unchanged_inputs.contains(&buffer.memory_object)
                && buffer
                    .storage
                    .find_difference(&buffer.initial_data.bytes)?
                    .is_none()
            {
                unchanged_inputs.push(buffer.memory_object.clone());
            }
            buffer.needs_restore = !unchanged_inputs.contains(&buffer.memory_object);
        }
        Ok(())
    }

    /// The commands of the latest [`Self::run_from_start`] and the read after it, if the driver's
    /// times are in order.
    pub fn build_timeline(&self) -> Option<Vec<TimelineSpan>> {
        let get_times = |command: &TimelineCommand| {
            command
                .event
                .get_timestamps()
                .ok()
                .filter(|times| times.is_sorted())
        };
        let times = self
            .timeline_commands
            .iter()
            .map(get_times)
            .collect::<Option<Vec<_>>>()?;
        let origin = times.iter().map(|times| times[0]).min()?;
        let to_span = |(command, times): (&TimelineCommand, [u64; 4])| {
            let [queued, submitted, start, end] = times.map(|time| (time - origin) as f64 * 1e-9);
            TimelineSpan {
                name: command.name.clone(),
                is_kernel: command.is_kernel,
                queued_seconds: queued,
                submitted_seconds: submitted,
                start_seconds: start,
                end_seconds: end,
            }
        };
        Some(
            self.timeline_commands
                .iter()
                .zip(times)
                .map(to_span)
                .collect(),
        )
    }
}
