//! Builds, runs and verifies a kernel for each feature that a device advertises. Runs in a worker.

mod clock;
mod feature;
mod fission;
mod spirv;
mod svm;

use serde::{Deserialize, Serialize};

pub use feature::{AdvertisedFeature, FEATURES, Feature, PartitionMode, query_advertised_features};
pub use fission::check_sub_device;

use crate::assets::ASSET_DIRECTORY;
use crate::devices::DeviceInfo;
use crate::opencl::{
    Arg, Buffer, Context, ImageDescription, ImageFormat, ImageType, Kernel, Program, SvmLevel,
};
use crate::outcome::{Failure, Phase};

/// Work-items per launch. Three times this value is exact in half precision.
const WORK_ITEM_COUNT: usize = 256;

/// The details of a successful probe.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ProbeResult {
    pub message: String,
    /// The sub-devices that ran a kernel.
    pub sub_devices: Vec<DeviceInfo>,
}

struct ProbeContext<'a> {
    context: &'a Context,
    report_phase: &'a mut dyn FnMut(Phase),
    /// The first error in the driver's log of a failed build.
    compiler_error: Option<String>,
}

pub struct ProbeFailure {
    pub failure: Failure,
    /// The first error in the driver's build log, if a build failed.
    pub compiler_error: Option<String>,
}

pub fn run_probe(
    context: &Context,
    feature: Feature,
    report_phase: &mut dyn FnMut(Phase),
) -> Result<ProbeResult, ProbeFailure> {
    let mut probe = ProbeContext::new(context, report_phase);
    probe_feature(&mut probe, feature).map_err(|failure| ProbeFailure {
        failure,
        compiler_error: probe.compiler_error,
    })
}

fn probe_feature(probe: &mut ProbeContext, feature: Feature) -> Result<ProbeResult, Failure> {
    let from_message = |message| ProbeResult {
        message,
        sub_devices: Vec::new(),
    };
    match feature {
        Feature::Kernel => probe.run_simple_kernel("kernel", "")?,
        Feature::SvmCoarse => svm::probe_pointers(probe, SvmLevel::Coarse)?,
        Feature::SvmFine => svm::probe_pointers(probe, SvmLevel::Fine)?,
        Feature::SvmSystem => svm::probe_pointers(probe, SvmLevel::System)?,
        Feature::SvmAtomics => return svm::probe_atomics(probe).map(from_message),
        Feature::Fission(partition_mode) => {
            return fission::probe_fission(probe, partition_mode, false);
        }
        Feature::FissionExt(partition_mode) => {
            return fission::probe_fission(probe, partition_mode, true);
        }
        Feature::Fp16 => probe.run_simple_kernel("fp16", "")?,
        Feature::Fp64 => probe.run_simple_kernel("fp64", "")?,
        Feature::Atomics64 => probe_atomics64(probe)?,
        Feature::Images => probe_images(probe)?,
        Feature::SubGroups => probe.run_simple_kernel("sub_groups", probe.get_language_option())?,
        Feature::DeviceEnqueue => probe_device_enqueue(probe)?,
        Feature::Pipes => probe_pipes(probe)?,
        Feature::Spirv => spirv::probe_spirv(probe)?,
        Feature::Clock => return clock::probe_clock(probe).map(from_message),
    }
    Ok(ProbeResult::default())
}

impl<'a> ProbeContext<'a> {
    fn new(context: &'a Context, report_phase: &'a mut dyn FnMut(Phase)) -> Self {
        Self {
            context,
            report_phase,
            compiler_error: None,
        }
    }

    /// Returns the `-cl-std` option for the newest supported version. The default is OpenCL C 1.2.
    fn get_language_option(&self) -> &'static str {
        let all_versions_property = "CL_DEVICE_OPENCL_C_ALL_VERSIONS";
        let version_property = "CL_DEVICE_OPENCL_C_VERSION";
        let device = self.context.device;
        let versions = [
            device
                .query_property(all_versions_property)
                .get_name_list(all_versions_property),
            &[device.query_text(version_property)],
        ]
        .concat();
        match versions
            .iter()
            .map(|version| crate::opencl::extract_version(version))
            .max()
        {
            Some((3.., _)) => "-cl-std=CL3.0",
            Some((2, _)) => "-cl-std=CL2.0",
            _ => "",
        }
    }

    fn build_program(&mut self, file_stem: &str, options: &str) -> Result<Program, Failure> {
        let source = ASSET_DIRECTORY
            .get_file(format!("kernels/probe/{file_stem}.cl"))
            .and_then(|file_stem| file_stem.contents_utf8());
        (self.report_phase)(Phase::Compile);
        self.finish_build(
            Program::from_source(self.context, source.unwrap_or_default())?,
            options,
        )
    }

    fn finish_build(&mut self, program: Program, options: &str) -> Result<Program, Failure> {
        if let Err(error) = program.build(options) {
            let compiler_error = self.compiler_error.insert(program.get_first_error());
            return Err(Failure::failed(
                format!("{error}. {compiler_error}").trim_end_matches([' ', '.']),
            ));
        }
        (self.report_phase)(Phase::CreateKernels);
        Ok(program)
    }

    fn launch_and_wait(
        &mut self,
        kernel: &Kernel,
        args: &[Arg],
        global_size: &[usize],
    ) -> Result<(), Failure> {
        (self.report_phase)(Phase::FirstLaunch);
        self.context
            .launch_kernel(kernel, args, global_size, None)?;
        self.context.finish_queue()?;
        (self.report_phase)(Phase::Check);
        Ok(())
    }

    /// Passes `run_kernel` a buffer with `data[i] = i`, and expects `data[i] = 3 * i + 1`
    /// afterwards.
    fn verify_transform(
        &mut self,
        run_kernel: impl FnOnce(&mut Self, &Buffer<u32>) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let indices: Vec<u32> = (0..WORK_ITEM_COUNT as u32).collect();
        let data = self.context.upload_buffer(&indices)?;
        run_kernel(self, &data)?;
        verify_elements(
            &self.context.read_buffer(&data)?,
            indices.iter().map(|index| 3 * index + 1),
        )
    }

    fn run_simple_kernel(&mut self, file_stem: &str, options: &str) -> Result<(), Failure> {
        let kernel = self
            .build_program(file_stem, options)?
            .create_kernel("probe")?;
        self.verify_transform(|probe, data| {
            probe.launch_and_wait(&kernel, &[data.as_arg()], &[WORK_ITEM_COUNT])
        })
    }
}

fn verify_elements<T: PartialEq + std::fmt::Display>(
    actual: &[T],
    expected: impl IntoIterator<Item = T>,
) -> Result<(), Failure> {
    for (index, (actual, expected)) in actual.iter().zip(expected).enumerate() {
        if *actual != expected {
            return Err(Failure::wrong(format!(
                "element {index} is {actual}, expected {expected}"
            )));
        }
    }
    Ok(())
}

fn probe_atomics64(probe: &mut ProbeContext) -> Result<(), Failure> {
    const INCREMENT_STEP: u64 = 0xffff_fffb;
    let kernel = probe
        .build_program("atomics64", "")?
        .create_kernel("probe")?;
    let totals = probe.context.upload_buffer(&[0u64; 2])?;
    probe.launch_and_wait(
        &kernel,
        &[totals.as_arg(), Arg::from_value(INCREMENT_STEP)],
        &[WORK_ITEM_COUNT],
    )?;
    verify_elements(
        &probe.context.read_buffer(&totals)?,
        [INCREMENT_STEP * WORK_ITEM_COUNT as u64; 2],
    )
}

fn probe_images(probe: &mut ProbeContext) -> Result<(), Failure> {
    const IMAGE_SIZE: usize = 8;
    let context = probe.context;
    let kernel = probe.build_program("images", "")?.create_kernel("probe")?;
    let description = ImageDescription {
        image_type: ImageType::Image2d,
        dimension_sizes: vec![IMAGE_SIZE; 2],
        format: ImageFormat::RGBA_UNORM_INT8,
        row_pitch_bytes: 0,
    };
    let create_image = || context.create_image(&description, 4, None, false);
    let mut source = create_image()?;
    let destination = create_image()?;
    let pixels: Vec<u8> = (0..=u8::MAX).collect();
    context.write_image(&mut source, &pixels)?;
    probe.launch_and_wait(
        &kernel,
        &[source.as_arg(), destination.as_arg()],
        &[IMAGE_SIZE, IMAGE_SIZE],
    )?;
    let mut shifted_pixels = vec![0; pixels.len()];
    context.read_image(&destination, &mut shifted_pixels)?;
    verify_elements(
        &shifted_pixels,
        pixels.iter().map(|&byte| {
            if usize::from(byte) / 4 % IMAGE_SIZE == IMAGE_SIZE - 1 {
                byte
            } else {
                byte + 4
            }
        }),
    )
}

fn probe_device_enqueue(probe: &mut ProbeContext) -> Result<(), Failure> {
    let kernel = probe
        .build_program("enqueue", probe.get_language_option())?
        .create_kernel("probe")?;
    probe.context.create_device_queue()?;
    probe.verify_transform(|probe, data| {
        probe.launch_and_wait(
            &kernel,
            &[data.as_arg(), Arg::from_value(WORK_ITEM_COUNT as u32)],
            &[1],
        )
    })
}

fn probe_pipes(probe: &mut ProbeContext) -> Result<(), Failure> {
    let program = probe.build_program("pipes", probe.get_language_option())?;
    let pipe = probe.context.create_pipe(WORK_ITEM_COUNT as u32)?;
    probe.verify_transform(|probe, data| {
        probe.launch_and_wait(
            &program.create_kernel("produce")?,
            &[pipe.as_arg()],
            &[WORK_ITEM_COUNT],
        )?;
        probe.launch_and_wait(
            &program.create_kernel("consume")?,
            &[pipe.as_arg(), data.as_arg()],
            &[WORK_ITEM_COUNT],
        )
    })
}
