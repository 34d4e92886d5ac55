//! Sweeps the kernel's variants on device-resident data, then times frames on each memory path with
//! the fastest variant.

use super::detail::VerifiedKernel;
use super::image::{FilterWorkload, ImageSize};
use super::tile::{FilterLauncher, FilterTile};
use super::{FilterDetail, FilterTask, MemoryPath};
use crate::bench::sweep::{VariantSweep, VerifiedTiming, sweep_variants};
use crate::bench::{self, BenchmarkScore, Session};
use crate::measure::{Measurement, TimingSample, WorkUnit};
use crate::opencl::{DeviceKind, MapAccess};
use crate::outcome::{Failure, Outcome, Phase};
use crate::text;

const VARIANT_SAMPLING_SECONDS: f64 = 0.04;
const PATH_SAMPLING_SECONDS: f64 = 0.1;
/// The image size for simulators. Its height is not a multiple of any tile height.
const SIMULATOR_IMAGE_SIZE: ImageSize = ImageSize {
    width: 48,
    height: 7,
};
/// The maximum number of images in host memory at once, including a CPU device's buffers.
const MAX_HOST_IMAGE_COUNT: u64 = 7;

pub fn run_task(session: &mut Session, task: &FilterTask) -> Result<(), Failure> {
    let size = select_image_size(session, task.image_size)?;
    let workload = FilterWorkload::generate_random(task.filter_kind, size);
    let VariantSweep {
        fastest_variant: winner,
        results: variant_results,
    } = sweep_tiles(session, &workload)?;
    let (tile, _) = winner?;
    let launcher = tile.build_launcher(session, &workload)?;
    for (index, &path) in task.memory_paths.iter().enumerate() {
        session.report_progress(
            0.5 + 0.5 * index as f64 / task.memory_paths.len() as f64,
            path.to_string(),
        );
        let frame_result = measure_frames(session, &workload, &launcher, path);
        let verified = frame_result
            .as_ref()
            .ok()
            .map(|(_, verified)| verified.clone());
        let detail = FilterDetail {
            filter_kind: task.filter_kind,
            image_size: size,
            memory_path: path,
            verified_kernel: verified,
            variant_results: variant_results.clone(),
        };
        session.report_score(BenchmarkScore {
            subject: format!("{}-{path}", task.subject()),
            variant_name: tile.to_string(),
            size_label: if size == task.image_size {
                String::new()
            } else {
                format!("cut to {size}")
            },
            kernel_hash: launcher.kernel_hash.clone(),
            result: frame_result.map(|(frames, _)| frames),
            detail: Some(bench::ScoreDetail::Filter(detail)),
            disturbance: None,
        });
    }
    Ok(())
}

/// Returns the image size for this device, or an error if memory is insufficient.
fn select_image_size(session: &Session, requested_size: ImageSize) -> Result<ImageSize, Failure> {
    let device = &session.context.capabilities;
    if device.kind == DeviceKind::Simulator
        && requested_size.pixel_count() > SIMULATOR_IMAGE_SIZE.pixel_count()
    {
        return Ok(SIMULATOR_IMAGE_SIZE);
    }
    let bytes = (requested_size.pixel_count() * size_of::<f32>()) as u64;
    let available_bytes = device
        .max_buffer_bytes
        .min(device.global_memory_bytes / 2)
        .min(session.memory_limit_bytes / MAX_HOST_IMAGE_COUNT);
    if bytes > available_bytes {
        let message = format!(
            "image size {requested_size} needs {}, limit {} (device or --memory-limit)",
            text::format_bytes(bytes),
            text::format_bytes(available_bytes)
        );
        return Err(Failure::new(Outcome::OutOfMemory, message));
    }
    Ok(requested_size)
}

fn sweep_tiles(
    session: &mut Session,
    workload: &FilterWorkload,
) -> Result<VariantSweep<FilterTile>, Failure> {
    let context = session.context;
    let source = context.upload_buffer(&workload.input_image)?;
    let mut target = context.create_buffer(workload.input_image.len())?;
    let tiles = FilterTile::list_candidates(&context.capabilities);
    Ok(sweep_variants(
        session,
        tiles,
        0.0..0.5,
        |session, tile, _| {
            let launcher = tile.build_launcher(session, workload)?;
            session.enter_phase(Phase::FirstLaunch);
            launcher.time_launch(context, source.as_arg(), target.as_arg())?;
            context.fill_buffer(&mut target, f32::NAN)?;
            session.enter_phase(Phase::Run);
            let take_sample = || launcher.time_launch(context, source.as_arg(), target.as_arg());
            let samples = session.run_timed(|_| {
                TimingSample::collect_series(VARIANT_SAMPLING_SECONDS, take_sample)
            })?;
            session.enter_phase(Phase::Check);
            workload.verify_output(&context.read_buffer(&target)?)?;
            let measurement = Measurement::new(
                &samples,
                workload.image_size.compute_traffic_bytes(),
                WorkUnit::Byte,
            );
            Ok(VerifiedTiming {
                measurement,
                size_label: String::new(),
                kernel_hash: launcher.kernel_hash,
            })
        },
    ))
}

/// Returns the end-to-end frame timing, and the kernel's timing and error.
///
/// In one frame the host writes every pixel, the device filters, and the host reads every pixel.
/// The two host copies model a decoder and an encoder that operate on any supplied memory.
fn measure_frames(
    session: &mut Session,
    workload: &FilterWorkload,
    launcher: &FilterLauncher,
    memory_path: MemoryPath,
) -> Result<(Measurement, VerifiedKernel), Failure> {
    let context = session.context;
    let pixels = workload.input_image.len();
    let mut source = memory_path.allocate_image(context, pixels)?;
    let mut target = memory_path.allocate_image(context, pixels)?;
    let mut result = vec![0.0; pixels];
    let mut process_frame = |write_pixels: &dyn Fn(&mut [f32])| {
        source.access_on_host(context, MapAccess::Overwrite, write_pixels)?;
        let kernel = launcher.time_launch(context, source.as_arg(), target.as_arg())?;
        target.access_on_host(context, MapAccess::Read, |pixels| {
            result.copy_from_slice(pixels)
        })?;
        Ok(kernel)
    };
    // The warm-up frame touches every page and fills the output with NaN, so that unwritten pixels
    // fail verification.
    session.enter_phase(Phase::FirstLaunch);
    process_frame(&|pixels| pixels.fill(f32::NAN))?;

    session.enter_phase(Phase::Run);
    let mut kernel_samples = Vec::new();
    let mut run_timed_frame = || {
        kernel_samples.push(process_frame(&|pixels| {
            pixels.copy_from_slice(&workload.input_image)
        })?);
        Ok(())
    };
    let frames = session.run_timed(|_| {
        TimingSample::collect_series(PATH_SAMPLING_SECONDS, || {
            TimingSample::measure_wall_time(context, &mut run_timed_frame)
        })
    })?;

    session.enter_phase(Phase::Check);
    let error = workload.verify_output(&result)?;
    let make_measurement = |samples| {
        Measurement::new(
            samples,
            workload.image_size.compute_traffic_bytes(),
            WorkUnit::Byte,
        )
    };
    Ok((
        make_measurement(&frames),
        VerifiedKernel {
            measurement: make_measurement(&kernel_samples),
            max_relative_error: error,
        },
    ))
}
