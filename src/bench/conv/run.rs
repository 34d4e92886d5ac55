//! Runs every variant of a layer on the same data, and scores the fastest verified variant of each
//! accuracy class.

use std::time::Duration;

use super::pipeline::{BatchBuffers, ConvPipeline};
use super::ranking::{self, VariantRanking};
use super::timing::{QueueDelay, RunTimer};
use super::variants::{self, ConvVariant};
use super::verification::{ConvInputs, ReferenceOutput};
use super::{
    AccuracyClass, ConvDetail, ConvTask, ConvVariantResult, ConvWorkload, VerifiedRate, memory,
};
use crate::bench::sweep::{SweepState, VerifiedTiming, sweep_variants};
use crate::bench::{self, BenchmarkScore, Session};
use crate::measure::{Measurement, SampleBudget, TimingSample, WorkUnit, sample_interleaved};
use crate::outcome::{Failure, Phase};

/// The sampling time of a variant, subject to `MIN_SAMPLE_COUNT` and the timer's maximum.
const SAMPLING_DURATION: Duration = Duration::from_millis(120);
const MIN_SAMPLE_COUNT: usize = 3;
/// When interleaved with other workers, a variant is sampled in this many time slices.
const TIME_SLICE_COUNT: usize = 8;
const TIME_SLICE_DURATION: Duration = Duration::from_millis(8);
/// No further time slice starts once the samples total this duration.
const MAX_INTERLEAVED_DURATION: Duration = Duration::from_secs(1);
/// The `fp32` class must meet its tolerance on inputs multiplied by these factors.
const INPUT_SCALES: [f32; 2] = [1e-12, 1e12];

/// The data and device buffers that all variants of a layer use.
struct LayerRunner {
    workload: ConvWorkload,
    /// Bounds the duration of one launch.
    max_images_per_launch: usize,
    host_free_bytes: u64,
    input_data: ConvInputs,
    reference_output: ReferenceOutput,
    batch_buffers: BatchBuffers,
    queue_delay: Option<QueueDelay>,
    /// The scale factor of the inputs that are currently on the device.
    uploaded_input_scale: Option<f32>,
}

pub fn run_layer(
    session: &mut Session,
    task: &ConvTask,
    workload: ConvWorkload,
    max_images_per_launch: usize,
) -> Result<(), Failure> {
    session.enter_phase(Phase::Prepare);
    let mut runner = LayerRunner::new(session, workload, max_images_per_launch)?;
    let mut variants = variants::select_variants(&session.context.capabilities, workload);
    // Filters across classes, so that a pinned variant yields a single score.
    session.retain_fixed_variant(&mut variants, ConvVariant::to_string);
    let cache_path = ranking::make_cache_path(session.context, workload, &variants);
    let cached_ranking = cache_path
        .as_deref()
        .and_then(VariantRanking::load_from_cache);
    if let Some(ranking) = &cached_ranking {
        ranking.apply_to_variants(&mut variants);
    }
    let mut measured_ranking = VariantRanking::default();
    if session.is_interleaved {
        // Interleaved runs skip the sweep, and use each class's cached or expected fastest variant.
        variants.dedup_by_key(|variant| variant.accuracy_class);
    }
    let mut size = format!("batch {}", workload.batch_size);
    if workload.layer != task.layer {
        size += &format!(", cut to {}", workload.layer.format_label());
    }

    let mut progress = 0.0;
    for class in AccuracyClass::ALL {
        let class_variants: Vec<&ConvVariant> = variants
            .iter()
            .filter(|variant| variant.accuracy_class == class)
            .collect();
        if class_variants.is_empty() {
            continue;
        }
        let progress_range =
            progress..progress + class_variants.len() as f64 / variants.len() as f64;
        progress = progress_range.end;
        let mut variant_results = Vec::new();
        let sweep = sweep_variants(
            session,
            class_variants,
            progress_range,
            |session, variant, state| {
                let result = runner.measure_variant(session, variant, state);
                if let Ok((timing, _)) = &result {
                    measured_ranking.add_rate(&variant.name, timing.measurement.work_per_second());
                }
                variant_results.push(ConvVariantResult {
                    variant_name: variant.name.clone(),
                    is_pure_opencl_c: variant.is_pure_opencl_c,
                    algorithm: variant.algorithm,
                    result: match &result {
                        Ok((timing, error)) => Ok(VerifiedRate {
                            flop_per_second: timing.measurement.work_per_second(),
                            relative_error: *error,
                        }),
                        Err(failure) => Err(failure.clone()),
                    },
                });
                result.map(|(timing, _)| timing)
            },
        );
        let score = match sweep.fastest_variant {
            Ok((variant, timing)) => timing.into_score(task.subject(), variant.to_string()),
            Err(failure) => BenchmarkScore {
                variant_name: sweep
                    .results
                    .find_most_severe_failure()
                    .map_or_default(|(name, _)| name.into()),
                ..BenchmarkScore::from_failure(task.subject(), failure)
            },
        };
        let detail = ConvDetail {
            accuracy_class: class,
            layer: workload.layer,
            batch_size: workload.batch_size,
            unreduced_flop_per_image: task.layer.compute_flop_per_image(),
            variant_results,
        };
        session.report_score(BenchmarkScore {
            size_label: size.clone(),
            detail: Some(bench::ScoreDetail::Conv(detail)),
            ..score
        });
    }
    if let (Some(cache_path), None) = (cache_path, cached_ranking) {
        session.report_cache_record(measured_ranking.to_record(cache_path));
    }
    Ok(())
}

/// Takes at least one sample, and continues until the samples total `min_duration`.
fn collect_samples(timer: &RunTimer, min_duration: Duration) -> Result<Vec<TimingSample>, Failure> {
    let budget = SampleBudget {
        min_pass_count: 1,
        max_pass_count: timer.get_max_sample_count(),
        target_duration: min_duration,
        max_duration: min_duration,
    };
    let mut samples = sample_interleaved(
        1,
        |_| timer.take_sample(),
        |samples| budget.is_exhausted(samples[0].len(), timer.sum_wall_time(&samples[0])),
    )?;
    Ok(samples.swap_remove(0))
}

/// Samples in short time slices, and releases the lease to other workers between them.
fn sample_time_slices(
    session: &mut Session,
    timer: &RunTimer,
) -> Result<Vec<TimingSample>, Failure> {
    let mut samples = Vec::new();
    for _ in 0..TIME_SLICE_COUNT {
        if timer.sum_wall_time(&samples) >= MAX_INTERLEAVED_DURATION {
            break;
        }
        let slice = session.run_timed(|_| collect_samples(timer, TIME_SLICE_DURATION))?;
        // The first launch runs with cold caches, so it is discarded unless it is the only one.
        samples.extend_from_slice(&slice[usize::from(slice.len() > 1)..]);
    }
    Ok(samples)
}

impl LayerRunner {
    fn new(
        session: &mut Session,
        workload: ConvWorkload,
        max_images_per_launch: usize,
    ) -> Result<Self, Failure> {
        let host_free_bytes = memory::query_host_free_bytes(session);
        let data = ConvInputs::generate_random(&workload.layer);
        Ok(Self {
            workload,
            max_images_per_launch,
            host_free_bytes,
            reference_output: ReferenceOutput::new(workload, &data),
            input_data: data,
            batch_buffers: BatchBuffers::new(session.context, workload)?,
            queue_delay: QueueDelay::build_for_gpu(session)?,
            uploaded_input_scale: None,
        })
    }

    /// Returns the variant's timing and its relative L2 error.
    fn measure_variant(
        &mut self,
        session: &mut Session,
        variant: &ConvVariant,
        sweep_state: SweepState,
    ) -> Result<(VerifiedTiming, f64), Failure> {
        let context = session.context;
        let pass_images = variant.select_pass_size(
            &context.capabilities,
            self.workload,
            self.max_images_per_launch,
        )?;
        // The layer itself fits, so a variant that needs more memory is unsupported, not an error.
        memory::check_memory_limits(
            &context.capabilities,
            self.workload,
            &variant.list_buffer_sizes(pass_images),
            self.host_free_bytes,
        )
        .map_err(|failure| Failure::unsupported(failure.message))?;
        let pipeline = ConvPipeline::new(session, variant, &self.input_data.weights, pass_images)?;
        self.run_pipeline_once(session, &pipeline, 1.0)?;

        // Verification must see the outputs of the timed runs.
        self.batch_buffers.fill_output_with_nan(context)?;
        session.enter_phase(Phase::Run);
        let timer = RunTimer::new(
            context,
            &pipeline,
            &self.batch_buffers,
            self.queue_delay.as_ref(),
        )?;
        let mut samples = Vec::new();
        let is_interleaved = session.is_interleaved;
        if is_interleaved {
            samples = sample_time_slices(session, &timer)?;
        } else {
            // A slow variant releases the lease and restarts the timeout between samples.
            while samples.len() < MIN_SAMPLE_COUNT {
                let duration = SAMPLING_DURATION.saturating_sub(timer.sum_wall_time(&samples));
                samples.extend(session.run_timed(|_| collect_samples(&timer, duration))?);
                session.report_progress(sweep_state.progress_fraction, &variant.name);
            }
        }
        let measurement = Measurement::new(&samples, self.workload.count_flop(), WorkUnit::Flop);
        let mut error = self.verify_output(session, variant.accuracy_class, 1.0)?;

        if variant.accuracy_class == AccuracyClass::Fp32
            && measurement.work_per_second() > sweep_state.max_verified_rate
            && !is_interleaved
        {
            for scale in INPUT_SCALES {
                self.run_pipeline_once(session, &pipeline, scale)?;
                error = error.max(self.verify_output(session, variant.accuracy_class, scale)?);
            }
        }
        let timing = VerifiedTiming {
            measurement,
            size_label: String::new(),
            kernel_hash: pipeline.kernel_hash,
        };
        Ok((timing, error))
    }

    fn run_pipeline_once(
        &mut self,
        session: &mut Session,
        pipeline: &ConvPipeline,
        input_scale: f32,
    ) -> Result<(), Failure> {
        let context = session.context;
        if self.uploaded_input_scale.take() != Some(input_scale) {
            session.enter_phase(Phase::Prepare);
            self.batch_buffers
                .upload_inputs(context, &self.input_data, input_scale)?;
        }
        self.uploaded_input_scale = Some(input_scale);
        self.batch_buffers.fill_output_with_nan(context)?;
        session.enter_phase(Phase::FirstLaunch);
        pipeline.enqueue_runs(context, &self.batch_buffers, 1)?;
        Ok(context.finish_queue()?)
    }

    /// Returns the relative L2 error of the output, if it is within the tolerance of
    /// `accuracy_class`.
    fn verify_output(
        &self,
        session: &mut Session,
        accuracy_class: AccuracyClass,
        input_scale: f32,
    ) -> Result<f64, Failure> {
        session.enter_phase(Phase::Check);
        let residual = self.batch_buffers.compare_output(
            session.context,
            &self.reference_output,
            input_scale,
        )?;
        match self
            .reference_output
            .check_tolerance(residual, accuracy_class)
        {
            Err(failure) if input_scale != 1.0 => {
                Err(failure.with_context(&format!("on inputs scaled by {input_scale:e}")))
            }
            result => result,
        }
    }
}
