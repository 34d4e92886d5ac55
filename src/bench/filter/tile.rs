//! The kernel's variants: pixels per work-item, and work-group size.

use std::fmt;

use super::image::{FilterKind, FilterWorkload, ImageSize};
use crate::bench::Session;
use crate::bench::programs::VariantPrograms;
use crate::measure::TimingSample;
use crate::opencl::{self, Arg, Buffer, Capabilities, Context, DeviceKind, Kernel};
use crate::outcome::Failure;

const SOURCE_FILE: &str = "filter/filter.cl";

pub fn list_variant_programs(capabilities: &Capabilities) -> Vec<VariantPrograms> {
    let list_tiles = |kind| {
        FilterTile::list_candidates(capabilities)
            .into_iter()
            .map(move |tile| {
                VariantPrograms::new(
                    format!("filter {kind}"),
                    &tile,
                    [(SOURCE_FILE, tile.format_build_options(kind))],
                )
            })
    };
    FilterKind::ALL.into_iter().flat_map(list_tiles).collect()
}

#[derive(Clone, Copy, Debug)]
pub struct FilterTile {
    vector_width: usize,
    row_count: usize,
    /// At size 1x1, a work-item processes entire rows.
    work_group_size: [usize; 2],
}

impl FilterTile {
    pub fn list_candidates(capabilities: &Capabilities) -> Vec<Self> {
        let tile = |width, rows, work_group_size| Self {
            vector_width: width,
            row_count: rows,
            work_group_size,
        };
        let mut tiles = match capabilities.kind {
            DeviceKind::Simulator => {
                vec![tile(4, 4, [32, 4]), tile(8, 3, [1, 1]), tile(16, 2, [1, 1])]
            }
            DeviceKind::Cpu if capabilities.float_vector_width >= 4 => [4, 8]
                .map(|rows| {
                    tile(
                        capabilities.float_vector_width.next_power_of_two().min(16),
                        rows,
                        [1, 1],
                    )
                })
                .into(),
            DeviceKind::Cpu => vec![tile(4, 4, [32, 1]), tile(8, 8, [16, 1])],
            _ => vec![
                tile(4, 2, [32, 8]),
                tile(4, 4, [32, 4]),
                tile(4, 8, [32, 2]),
                tile(4, 16, [32, 2]),
                // The only one with four waves per SIMD on gfx906.
                tile(4, 1, [32, 8]),
            ],
        };
        tiles.retain(|tile| {
            tile.work_group_size[0] * tile.work_group_size[1] <= capabilities.max_work_group_size
        });
        if tiles.is_empty() {
            vec![tile(4, 4, [1, 1])]
        } else {
            tiles
        }
    }

    fn format_build_options(self, filter_kind: FilterKind) -> String {
        let Self {
            vector_width: width,
            row_count: rows,
            work_group_size: [group_x, group_y],
        } = self;
        let taps = filter_kind.tap_count();
        let separable_define = match filter_kind {
            FilterKind::Separable => "-D SEPARABLE",
            FilterKind::Square => "",
        };
        format!(
            "-D WIDTH={width} -D ROWS={rows} -D GROUP_X={group_x} -D GROUP_Y={group_y} \
             -D TAPS={taps} {separable_define}"
        )
    }

    pub fn build_launcher(
        self,
        session: &mut Session,
        workload: &FilterWorkload,
    ) -> Result<FilterLauncher, Failure> {
        let options = self.format_build_options(workload.filter_kind);
        let built = session.build_program(SOURCE_FILE, &options)?;
        let kernel = built.program.create_kernel("filter")?;
        let weights = session.context.upload_buffer(&workload.weights)?;
        Ok(FilterLauncher {
            tile: self,
            image_size: workload.image_size,
            kernel,
            weight_buffer: weights,
            kernel_hash: built.source_hash.clone(),
        })
    }
}

impl fmt::Display for FilterTile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "tile-{}x{}", self.vector_width, self.row_count)
    }
}

/// A built variant, which can be launched on any memory path.
pub struct FilterLauncher {
    tile: FilterTile,
    image_size: ImageSize,
    kernel: Kernel,
    weight_buffer: Buffer<f32>,
    pub kernel_hash: String,
}

impl FilterLauncher {
    /// Waits for pending commands, then times one launch.
    pub fn time_launch(
        &self,
        context: &Context,
        source: Arg,
        target: Arg,
    ) -> opencl::Result<TimingSample> {
        let FilterTile {
            vector_width: width,
            row_count: rows,
            work_group_size: group,
        } = self.tile;
        let height = self.image_size.height;
        let columns = self.image_size.width / width;
        let global_width = if group == [1, 1] {
            1
        } else {
            columns.next_multiple_of(group[0])
        };
        let global_size = [
            global_width,
            height.div_ceil(rows).next_multiple_of(group[1]),
        ];
        let args = [
            source,
            target,
            self.weight_buffer.as_arg(),
            Arg::from_value(columns as i32),
            Arg::from_value(height as i32),
        ];
        TimingSample::measure_launches(context, || {
            Ok(vec![context.launch_kernel(
                &self.kernel,
                &args,
                &global_size,
                Some(&group),
            )?])
        })
    }
}
