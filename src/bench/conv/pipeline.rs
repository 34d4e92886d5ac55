//! The programs, buffers and launches of one variant on one device.

use rayon::prelude::*;

use super::ConvWorkload;
use super::variants::{ConvVariant, KernelStage};
use super::verification::{ConvInputs, ReferenceOutput, Residual};
use crate::bench::Session;
use crate::opencl::{self, Arg, Buffer, CommandEvent, Context, Kernel};
use crate::outcome::{Failure, Phase};

/// Padding after each buffer and before the input, because CPU vector loads read past the ends of a
/// plane.
const PADDING_VALUE_COUNT: usize = 64;
/// The approximate number of values in one host-device transfer.
const VALUES_PER_TRANSFER: usize = 1 << 23;

pub fn compute_buffer_bytes(value_count: usize) -> u64 {
    (size_of::<f32>() * (value_count + 2 * PADDING_VALUE_COUNT)) as u64
}

fn allocate_zeroed_buffer(context: &Context, value_count: usize) -> opencl::Result<Buffer<f32>> {
    let mut buffer = context.create_buffer(value_count + PADDING_VALUE_COUNT)?;
    context.fill_buffer(&mut buffer, 0.0)?;
    Ok(buffer)
}

/// A batch's input and output on the device, as NCHW.
pub struct BatchBuffers {
    workload: ConvWorkload,
    input_buffer: Buffer<f32>,
    output_buffer: Buffer<f32>,
}

impl BatchBuffers {
    pub fn new(context: &Context, workload: ConvWorkload) -> opencl::Result<Self> {
        let input = allocate_zeroed_buffer(
            context,
            PADDING_VALUE_COUNT + workload.batch_size * workload.layer.input_value_count(),
        )?;
        Ok(Self {
            workload,
            input_buffer: input,
            output_buffer: allocate_zeroed_buffer(
                context,
                workload.batch_size * workload.layer.output_value_count(),
            )?,
        })
    }

    /// Writes the inputs, multiplied by `input_scale`.
    pub fn upload_inputs(
        &mut self,
        context: &Context,
        input_data: &ConvInputs,
        input_scale: f32,
    ) -> opencl::Result<()> {
        let length = self.workload.layer.input_value_count();
        let mut chunk = Vec::new();
        for (first_image, images) in split_batch(
            self.workload.batch_size,
            VALUES_PER_TRANSFER.div_ceil(length),
        ) {
            chunk.resize(images * length, 0.0);
            let images = chunk.par_chunks_mut(length).enumerate();
            images.for_each(|(image, values)| {
                input_data.fill_image(first_image + image, input_scale, values)
            });
            context.write_buffer(
                &mut self.input_buffer,
                PADDING_VALUE_COUNT + first_image * length,
                &chunk,
            )?;
        }
        Ok(())
    }

    /// Fills the output with NaN, so that values that the next run does not write fail
    /// verification.
    pub fn fill_output_with_nan(&mut self, context: &Context) -> opencl::Result<()> {
        context.fill_buffer(&mut self.output_buffer, f32::NAN)
    }

    pub fn compare_output(
        &self,
        context: &Context,
        reference: &ReferenceOutput,
        input_scale: f32,
    ) -> opencl::Result<Residual> {
        let length = self.workload.layer.output_value_count();
        let mut chunk = Vec::new();
        let mut residual = Residual::default();
        for (first_image, images) in split_batch(
            self.workload.batch_size,
            VALUES_PER_TRANSFER.div_ceil(length),
        ) {
            chunk.resize(images * length, 0.0);
            context.read_buffer_into(&self.output_buffer, first_image * length, &mut chunk)?;
            residual = residual.merge(reference.compare_outputs(first_image, &chunk, input_scale));
        }
        Ok(residual)
    }
}

/// The first image index and the image count of each chunk of a batch.
fn split_batch(batch_size: usize, max_image_count: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..batch_size)
        .step_by(max_image_count)
        .map(move |first_image| (first_image, max_image_count.min(batch_size - first_image)))
}

pub struct ConvPipeline<'a> {
    stages: Vec<LoadedStage<'a>>,
    /// The output buffers of all stages except the last.
    scratch_buffers: Vec<Buffer<f32>>,
    images_per_pass: usize,
    pub kernel_hash: String,
}

struct LoadedStage<'a> {
    stage: &'a KernelStage,
    kernel: Kernel,
    constant_buffers: Vec<Buffer<u32>>,
    workspace_buffer: Option<Buffer<f32>>,
}

impl<'a> ConvPipeline<'a> {
    /// Builds the kernels and packs the weights. Each pass processes `pass_images` images.
    pub fn new(
        session: &mut Session,
        variant: &'a ConvVariant,
        weights: &[f32],
        pass_images: usize,
    ) -> Result<Self, Failure> {
        let context = session.context;
        let mut hasher = xxhash_rust::xxh3::Xxh3::new();
        let mut stages = Vec::new();
        for stage in &variant.stages {
            let built =
                session.build_program(&stage.get_source_path(), &stage.format_build_options())?;
            hasher.update(built.source_hash.as_bytes());
            let patched_program = stage
                .assembly_patch
                .map(|patch| session.build_patched_program(&built.program, patch))
                .transpose()?;
            session.enter_phase(Phase::CreateKernels);
            let kernel = patched_program
                .as_ref()
                .unwrap_or(&built.program)
                .create_kernel(stage.kernel_name)?;
            session.enter_phase(Phase::Prepare);
            let packed = stage
                .weight_packing
                .as_ref()
                .map(|packing| (packing.pack_weights)(weights));
            let constants = [
                packed.as_deref().unwrap_or_default(),
                &stage.lookup_table[..],
            ];
            let constants = constants.into_iter().filter(|values| !values.is_empty());
            let constants = constants
                .map(|values| context.upload_buffer(values))
                .collect::<Result<_, _>>()?;
            let workspace_buffer = stage
                .workspace
                .map(|workspace| allocate_zeroed_buffer(context, workspace.count_values()))
                .transpose()?;
            stages.push(LoadedStage {
                stage,
                kernel,
                constant_buffers: constants,
                workspace_buffer,
            });
        }
        let scratch = variant
            .iter_scratch_lengths(pass_images)
            .map(|values| allocate_zeroed_buffer(context, values));
        let scratch = scratch.collect::<Result<_, _>>()?;
        Ok(Self {
            stages,
            scratch_buffers: scratch,
            images_per_pass: pass_images,
            kernel_hash: format!("{:016x}", hasher.digest()),
        })
    }

    /// Enqueues `run_count` runs over the whole batch. Returns the events of the first launch and
    /// the last.
    pub fn enqueue_runs(
        &self,
        context: &Context,
        batch_buffers: &BatchBuffers,
        run_count: usize,
    ) -> opencl::Result<Vec<CommandEvent>> {
        let layer = batch_buffers.workload.layer;
        let mut launches = Vec::new();
        let passes = Vec::from_iter(split_batch(
            batch_buffers.workload.batch_size,
            self.images_per_pass,
        ))
        .repeat(run_count);
        let last_launch_index = passes.len() * self.stages.len() - 1;
        for (pass_index, (first_image, images)) in passes.into_iter().enumerate() {
            let mut source = (
                &batch_buffers.input_buffer,
                PADDING_VALUE_COUNT + first_image * layer.input_value_count(),
            );
            for (index, loaded) in self.stages.iter().enumerate() {
                let LoadedStage {
                    stage,
                    kernel,
                    constant_buffers: constants,
                    workspace_buffer,
                } = loaded;
                let scratch = self.scratch_buffers.get(index).map(|buffer| (buffer, 0));
                let target = scratch.unwrap_or((
                    &batch_buffers.output_buffer,
                    first_image * layer.output_value_count(),
                ));
                let extent = (stage.compute_launch_extent)(images);
                let pass = [source.1, target.1, extent.image_count].map(|value| value as u32);
                let geometry = stage.geometry_fields.map(|value| value as u32);
                let mut args = vec![
                    source.0.as_arg(),
                    target.0.as_arg(),
                    Arg::from_value(pass),
                    Arg::from_value(geometry),
                ];
                args.extend(constants.iter().map(Buffer::as_arg));
                if let Some((buffer, workspace)) = workspace_buffer.as_ref().zip(stage.workspace) {
                    args.extend([
                        buffer.as_arg(),
                        Arg::from_value(workspace.worker_length as u32),
                    ]);
                }
                let global_size = extent
                    .work_item_count
                    .next_multiple_of(stage.work_group_size);
                let local_size = Some(&[stage.work_group_size][..]);
                if [0, last_launch_index].contains(&(pass_index * self.stages.len() + index)) {
                    launches.push(context.launch_kernel(
                        kernel,
                        &args,
                        &[global_size],
                        local_size,
                    )?);
                } else {
                    context.launch_kernel_without_event(
                        kernel,
                        &args,
                        &[global_size],
                        local_size,
                    )?;
                }
                source = target;
            }
        }
        Ok(launches)
    }
}
