//! Creates an inspection from a program's kernels, and adds their lines and resources.

use super::file_table::enable_line_tables;
use super::model::{Inspection, KernelCode, KernelResources, LineTableStatus, Listing};
use super::nvidia::CudaToolkit;
use super::program::CompiledProgram;
use super::source_index::SourceIndex;
use super::{FileTable, nvidia};
use crate::build::result::NO_OPTIMIZATION_FLAG;
use crate::build::{KernelInfo, Source};
use crate::opencl::Capabilities;
use crate::outcome::Failure;
use crate::profile::KernelSequence;
use crate::profile::plan::{ArgumentValue, KernelStep};
use crate::text;

/// For the occupancy of a kernel whose work-group size is unknown.
pub const ASSUMED_WORK_ITEM_COUNT: usize = 256;

/// Returns an inspection of the named kernel alone.
pub type KernelDecoder<'a> = dyn Fn(&str) -> Option<Inspection> + 'a;

impl Inspection {
    /// Its line table is exact if `kernels` have lines, and otherwise pending.
    pub fn new(kernels: Vec<KernelCode>, source: &Source) -> Self {
        let has_lines = kernels.is_empty()
            || kernels
                .iter()
                .any(|kernel| kernel.listing.has_source_lines());
        let mut inspection = Self {
            kernels,
            file_names: FileTable::new(source).list_file_names(),
            line_table: if has_lines {
                LineTableStatus::Exact
            } else {
                LineTableStatus::Pending
            },
            is_optimization_disabled: source.options.has_flag(NO_OPTIMIZATION_FLAG),
            ..Self::default()
        };
        if has_lines {
            inspection.locate_loops(source);
        }
        inspection
    }

    /// Replaces PTX listings with SASS. Returns the toolkit, or else records the error in a note.
    pub(super) fn add_sass(
        &mut self,
        program: &CompiledProgram,
        source: &Source,
        device: &Capabilities,
    ) -> Option<CudaToolkit> {
        let result = CudaToolkit::find().and_then(|toolkit| {
            program.add_sass(&toolkit, &mut self.kernels, source, device)?;
            Ok(toolkit)
        });
        self.notes.push(match &result {
            Ok(toolkit) => format!(
                "The SASS is from {}, which may differ from the driver's assembler. \
                 Registers and spills are the driver's where its log has them.",
                toolkit.assembler_path.display()
            ),
            Err(error) => format!("No SASS: {error}."),
        });
        if self.line_table != LineTableStatus::Pending {
            self.locate_loops(source);
        }
        result.ok()
    }

    /// Adds the lines of a second build, with `line_table_flag`. Its failure becomes a note.
    pub(super) fn add_line_table(
        &mut self,
        source: &Source,
        line_table_flag: &str,
        build_kernels: impl FnOnce(Source) -> Result<Vec<KernelCode>, Failure>,
    ) {
        match enable_line_tables(source, line_table_flag).map_or(Ok(Vec::new()), build_kernels) {
            Ok(kernels) => self.add_source_lines(&kernels, source),
            Err(failure) => self.record_line_table_failure(&failure),
        }
    }

    /// `annotated_kernels` are the same kernels, built with line tables.
    pub fn add_source_lines(&mut self, annotated_kernels: &[KernelCode], source: &Source) {
        let mut is_exact = true;
        for kernel in &mut self.kernels {
            let annotated = annotated_kernels
                .iter()
                .find(|annotated| annotated.name == kernel.name);
            for listing in kernel.iter_listings_mut() {
                let mut annotated_listings = annotated.into_iter().flat_map(|annotated| {
                    std::iter::once(&annotated.listing).chain(&annotated.intermediate_listing)
                });
                let counterpart = annotated_listings
                    .find(|other| other.instruction_set == listing.instruction_set);
                is_exact &=
                    counterpart.is_some_and(|counterpart| listing.copy_source_lines(counterpart));
            }
        }
        self.line_table = match self
            .kernels
            .iter()
            .any(|kernel| kernel.listing.has_source_lines())
        {
            false => LineTableStatus::Unavailable,
            true if is_exact => LineTableStatus::Exact,
            true => LineTableStatus::Approximate,
        };
        self.locate_loops(source);
    }

    pub(super) fn record_line_table_failure(&mut self, failure: &Failure) {
        self.line_table = LineTableStatus::Unavailable;
        self.notes.push(format!(
            "The build with line tables gave no result: {failure}."
        ));
    }

    fn locate_loops(&mut self, source: &Source) {
        let source_index = SourceIndex::new(source);
        for listing in self
            .kernels
            .iter_mut()
            .flat_map(KernelCode::iter_listings_mut)
        {
            listing.locate_loops(&source_index);
        }
        self.math_calls = source_index.math_calls;
    }
}

/// Fails if `program` launches a kernel that is not among `defined_names`.
pub fn check_launched_names(
    program: &KernelSequence,
    defined_names: &[&str],
) -> Result<(), Failure> {
    let mut launched_names = program.list_kernel_names().into_iter();
    match launched_names.find(|name| !defined_names.contains(name)) {
        Some(name) => Err(Failure::failed(format!(
            "unknown kernel `{name}`; {}",
            text::format_choices(name, defined_names)
        ))),
        None => Ok(()),
    }
}

/// The launch of `kernel_name` with the most work-items.
pub fn find_largest_step<'a>(
    program: &'a KernelSequence,
    kernel_name: &str,
) -> Option<&'a KernelStep> {
    let steps = program
        .steps
        .iter()
        .filter(|step| step.kernel_name == kernel_name);
    steps.max_by_key(|step| {
        step.global_size
            .iter()
            .fold(1, |count, size| size.saturating_mul(count))
    })
}

impl KernelStep {
    /// The work-group size in three dimensions, if the spec sets it.
    pub(super) fn get_padded_local_size(&self) -> Option<[usize; 3]> {
        let local_size = self.local_size.as_ref()?;
        Some(std::array::from_fn(|index| {
            local_size.get(index).copied().unwrap_or(1)
        }))
    }
}

impl KernelCode {
    fn iter_listings_mut(&mut self) -> impl Iterator<Item = &mut Listing> {
        std::iter::once(&mut self.listing).chain(&mut self.intermediate_listing)
    }

    /// Adds what the driver reports and what `program` launches, unless the code already gives it.
    pub(super) fn add_resources(
        &mut self,
        info: &KernelInfo,
        program: Option<&KernelSequence>,
        device: &Capabilities,
    ) {
        let launch =
            program.and_then(|program| Some((program, find_largest_step(program, &self.name)?)));
        let resources = &mut self.resources;
        resources.register_count = resources.register_count.or(info.register_count);
        resources.spill_bytes = resources.spill_bytes.or(info.spill_bytes);
        resources.private_bytes = resources.private_bytes.or(info.private_bytes);
        resources.work_items_per_vector = info.vector_width;
        resources.work_group_size = (resources.work_group_size)
            .or_else(|| launch?.1.get_padded_local_size())
            .or(info.required_work_group_size);
        let argument_bytes = launch.map_or(0, |(program, step)| {
            let sizes = step
                .arg_indices
                .iter()
                .map(|index| match &program.args[*index].value {
                    ArgumentValue::Local(element_type, count) => {
                        count.saturating_mul(element_type.size_bytes())
                    }
                    _ => 0,
                });
            sizes.fold(0, usize::saturating_add) as u64
        });
        // NVIDIA reports 1 byte for a kernel without local memory.
        let declared_bytes = resources
            .local_bytes
            .or(info.local_bytes)
            .map(|bytes| if bytes == 1 { 0 } else { bytes });
        resources.local_bytes = declared_bytes.map(|bytes| bytes.saturating_add(argument_bytes));
        resources.update_occupancy(device);
    }
}

impl KernelResources {
    pub(super) fn update_occupancy(&mut self, device: &Capabilities) {
        if let Some((compute_capability, register_count)) =
            device.nvidia_compute_capability.zip(self.register_count)
        {
            let work_item_count = self
                .work_group_size
                .map_or(ASSUMED_WORK_ITEM_COUNT, |size| size.iter().product());
            self.occupancy = nvidia::compute_occupancy(
                compute_capability,
                register_count,
                self.local_bytes.unwrap_or(0),
                work_item_count,
            );
        }
    }
}
