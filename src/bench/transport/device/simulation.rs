//! The buffers and launches of one run.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::scene::{build_alias_table, build_zone_tables};
use super::{GridLayout, KernelScene, RandomStream, TransportVariant};
use crate::bench::transport::phantom::{Phantom, VOXELS_PER_CHUNK, VoxelGrid};
use crate::bench::transport::physics::{PhysicsTables, TableRow};
use crate::opencl::{Arg, Buffer, CommandEvent, Context, Kernel, Program, Result};

pub struct TransportKernels {
    transport_kernel: Kernel,
    fold_kernel: Kernel,
}

impl TransportKernels {
    pub fn new(program: &Program) -> Result<Self> {
        Ok(Self {
            transport_kernel: program.create_kernel("transport")?,
            fold_kernel: program.create_kernel("fold")?,
        })
    }
}

/// The work-items' counters other than the voxel tallies. Sums wrap, as on the device.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct EnergyBalance {
    pub emitted_ev: u64,
    /// Absorbed in the surroundings, or escaped from them.
    pub lost_ev: u64,
    /// The sum of the low 32 bits of each history's number.
    pub history_checksum: u64,
    pub history_count: u64,
    pub uncollided_count: u64,
}

/// The data that the host reads after each batch.
pub struct BatchTallies {
    /// This batch's eV in each chunk of [`VOXELS_PER_CHUNK`] voxels.
    pub chunk_sums_ev: Vec<u64>,
    /// The cumulative eV in each voxel of the central y plane.
    pub slice_tallies: Vec<u64>,
}

pub struct TransportSimulation<'a> {
    context: &'a Context,
    kernels: TransportKernels,
    variant: TransportVariant,
    grid: VoxelGrid,
    scene: KernelScene,
    voxel_table: Buffer<u8>,
    /// Zones, majorants, attenuation, angles and spectrum.
    lookup_tables: [Buffer<TableRow>; 5],
    tally_low_words: Buffer<u32>,
    tally_carries: Buffer<u32>,
    energy_balances: Buffer<u64>,
    voxel_totals_ev: Buffer<u64>,
    squared_deviations: Buffer<f32>,
    chunk_sums: Buffer<u64>,
    slice_tallies: Buffer<u64>,
}

impl<'a> TransportSimulation<'a> {
    pub fn new(
        context: &'a Context,
        kernels: TransportKernels,
        variant: &TransportVariant,
        phantom: &Phantom,
        tables: &PhysicsTables,
        layout: &GridLayout,
    ) -> Result<Self> {
        let scene = KernelScene::new(phantom, tables, layout);
        let voxel_count = phantom.grid.padded_voxel_count();
        let (zone_rows, majorants) = build_zone_tables(phantom, tables, layout);
        let mut simulation = Self {
            voxel_table: context.upload_buffer(&layout.build_voxel_table(phantom))?,
            lookup_tables: [
                context.upload_buffer(bytemuck::cast_slice(&zone_rows))?,
                context.upload_buffer(&majorants)?,
                context.upload_buffer(&tables.attenuation_table)?,
                context.upload_buffer(&tables.angle_table)?,
                context.upload_buffer(&build_alias_table(&phantom.source))?,
            ],
            tally_low_words: context.create_buffer(voxel_count * variant.count_tally_copies())?,
            tally_carries: context.create_buffer(voxel_count)?,
            energy_balances: context.create_buffer(
                variant.work_item_count * size_of::<EnergyBalance>() / size_of::<u64>(),
            )?,
            voxel_totals_ev: context.create_buffer(voxel_count)?,
            squared_deviations: context.create_buffer(voxel_count)?,
            chunk_sums: context.create_buffer(voxel_count / VOXELS_PER_CHUNK)?,
            slice_tallies: context
                .create_buffer(phantom.grid.row_pitch() * phantom.grid.voxel_counts[2])?,
            context,
            kernels,
            variant: variant.clone(),
            grid: phantom.grid,
            scene,
        };
        simulation.clear_tallies()?;
        Ok(simulation)
    }

    /// Resets all tallies and counters.
    pub fn clear_tallies(&mut self) -> Result<()> {
        self.context.fill_buffer(&mut self.tally_low_words, 0)?;
        self.context.fill_buffer(&mut self.tally_carries, 0)?;
        self.context.fill_buffer(&mut self.energy_balances, 0)?;
        self.context.fill_buffer(&mut self.voxel_totals_ev, 0)?;
        self.context
            .fill_buffer(&mut self.squared_deviations, 0.0)?;
        self.context.finish_queue()
    }

    /// Enqueues `history_numbers`: at most 2^31, and not crossing a multiple of 2^32.
    pub fn enqueue_transport(
        &self,
        seed: u64,
        history_numbers: Range<u64>,
    ) -> Result<CommandEvent> {
        let mut args = vec![Arg::from_value(self.scene), self.voxel_table.as_arg()];
        args.extend(self.lookup_tables.iter().map(Buffer::as_arg));
        args.extend([
            self.tally_low_words.as_arg(),
            self.tally_carries.as_arg(),
            self.energy_balances.as_arg(),
        ]);
        args.extend([
            Arg::from_value(RandomStream::new(seed, history_numbers.start)),
            Arg::from_value(history_numbers.start as u32),
            Arg::from_value((history_numbers.end - history_numbers.start) as u32),
        ]);
        self.launch_kernel(
            &self.kernels.transport_kernel,
            &args,
            self.variant.work_item_count,
            self.variant.work_group_size,
        )
    }

    /// Enqueues the accumulation of the batch that ran `history_numbers`.
    pub fn enqueue_fold(&self, history_numbers: Range<u64>) -> Result<CommandEvent> {
        let [_, height, depth] = self.grid.voxel_counts;
        let args = [
            self.tally_low_words.as_arg(),
            self.tally_carries.as_arg(),
            self.voxel_totals_ev.as_arg(),
            self.squared_deviations.as_arg(),
            self.chunk_sums.as_arg(),
            self.slice_tallies.as_arg(),
            Arg::from_value(self.variant.count_tally_copies() as u32),
            Arg::from_value(
                [self.grid.row_pitch() / VOXELS_PER_CHUNK, height, depth, 0]
                    .map(|count| count as u32),
            ),
            Arg::from_value(height as u32 / 2),
            Arg::from_value(history_numbers.start as f32),
            Arg::from_value((history_numbers.end - history_numbers.start) as f32),
        ];
        self.launch_kernel(
            &self.kernels.fold_kernel,
            &args,
            self.grid.padded_voxel_count() / VOXELS_PER_CHUNK,
            64,
        )
    }

    fn launch_kernel(
        &self,
        kernel: &Kernel,
        args: &[Arg],
        work_item_count: usize,
        work_group_size: usize,
    ) -> Result<CommandEvent> {
        // A power of two still divides the work-item count if the kernel allows only a smaller
        // group.
        let work_group_size = 1
            << work_group_size
                .min(kernel.max_work_group_size()?)
                .max(1)
                .ilog2();
        self.context.launch_kernel(
            kernel,
            args,
            &[work_item_count.next_multiple_of(work_group_size)],
            Some(&[work_group_size]),
        )
    }

    pub fn read_batch_tallies(&self) -> Result<BatchTallies> {
        Ok(BatchTallies {
            chunk_sums_ev: self.context.read_buffer(&self.chunk_sums)?,
            slice_tallies: self.read_rows(&self.slice_tallies)?,
        })
    }

    pub fn read_energy_balance(&self) -> Result<EnergyBalance> {
        let mut sums = [0u64; size_of::<EnergyBalance>() / size_of::<u64>()];
        for (column, value) in (0..sums.len())
            .cycle()
            .zip(self.context.read_buffer(&self.energy_balances)?)
        {
            sums[column] = sums[column].wrapping_add(value);
        }
        Ok(bytemuck::cast(sums))
    }

    /// The electronvolts in each voxel.
    pub fn read_voxel_totals(&self) -> Result<Vec<u64>> {
        self.read_rows(&self.voxel_totals_ev)
    }

    /// For each voxel, the weighted sum of squared deviations of the batch means from the overall
    /// mean.
    pub fn read_squared_deviations(&self) -> Result<Vec<f32>> {
        self.read_rows(&self.squared_deviations)
    }

    /// Reads a buffer of voxels without its padding.
    fn read_rows<T: Pod>(&self, buffer: &Buffer<T>) -> Result<Vec<T>> {
        let mut values = self.context.read_buffer(buffer)?;
        let width = self.grid.voxel_counts[0];
        let pitch = self.grid.row_pitch();
        let row_count = values.len() / pitch;
        for row in 0..row_count {
            values.copy_within(row * pitch..row * pitch + width, row * width);
        }
        values.truncate(row_count * width);
        Ok(values)
    }
}
