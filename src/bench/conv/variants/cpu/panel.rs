//! The register tile with filters along the vector. See `panel.h`.

use super::{VectorCpu, format_defines};

/// The rows of a panel's weights that fill half of a 32 KiB L1 cache at the widest panel.
pub const BLOCK_DEPTH: usize = 64;
/// Tiles as vectors and rows, for 32 and 16 registers. More than 8 rows spill their addresses.
const TILES_FOR_32_REGISTERS: &[(usize, usize)] = &[(4, 6), (3, 8), (2, 8), (1, 8)];
const TILES_FOR_16_REGISTERS: &[(usize, usize)] = &[(2, 6), (1, 8)];
/// The cost of loading a panel's weights into the L1 cache, in rows of the product.
const WEIGHT_LOAD_ROW_COUNT: usize = 3;

#[derive(Clone, Copy)]
pub struct PanelTile {
    vector_count: usize,
    pub row_count: usize,
    /// The filters in a panel.
    pub panel_width: usize,
    /// The panels of one group.
    pub panel_count: usize,
}

impl PanelTile {
    /// The fastest tile for a group of `filter_count` filters, if they fill over half a vector.
    pub fn select_tile(cpu: VectorCpu, filter_count: usize) -> Option<Self> {
        if 2 * filter_count <= cpu.lane_count {
            return None;
        }
        let shapes = if cpu.has_32_registers() {
            TILES_FOR_32_REGISTERS
        } else {
            TILES_FOR_16_REGISTERS
        };
        let tiles = shapes.iter().map(|&(vector_count, row_count)| Self {
            vector_count,
            row_count,
            panel_width: vector_count * cpu.lane_count,
            panel_count: filter_count.div_ceil(vector_count * cpu.lane_count),
        });
        // A broadcast costs about half as much as a multiply-add.
        tiles.min_by_key(|tile| tile.panel_count * (2 * tile.vector_count + 1))
    }

    /// The cost of a product with `row_count` rows, in rows.
    pub fn estimate_row_cost(self, row_count: usize) -> usize {
        row_count.next_multiple_of(self.row_count) + WEIGHT_LOAD_ROW_COUNT
    }

    pub fn format_defines(self) -> Vec<(&'static str, String)> {
        format_defines([
            ("VECTORS", self.vector_count),
            ("ROWS", self.row_count),
            ("BLOCK_DEPTH", BLOCK_DEPTH),
        ])
    }
}
