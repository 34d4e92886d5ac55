// Reads a tile of local memory repeatedly. Adjacent work-items read adjacent vectors, which avoids
// bank conflicts.

#include "vector.h"

#define ADD_FOUR_ROWS(row) \
    a += column_start[(row) * COLUMNS]; \
    b += column_start[(row + 1) * COLUMNS]; \
    c += column_start[(row + 2) * COLUMNS]; \
    d += column_start[(row + 3) * COLUMNS];

// `table` holds the column step between iterations, then the tile's 16 rows.
KERNEL(UintVector) run_iterations(global const uint *table, global uint *sums,
                                  const uint iteration_count) {
    local UintVector tile[16 * COLUMNS];
    for (uint i = get_local_id(0); i < 16 * COLUMNS; i += GROUP)
        tile[i] = load_uints(table + 1 + i * WIDTH);
    barrier(CLK_LOCAL_MEM_FENCE);

    const uint step = table[0];
    uint column = get_global_id(0);
    UintVector a = 0, b = 0, c = 0, d = 0;
    for (uint iteration = 0; iteration < iteration_count; iteration++, column += step) {
        local const UintVector *column_start = tile + column % COLUMNS;
        ADD_FOUR_ROWS(0) ADD_FOUR_ROWS(4) ADD_FOUR_ROWS(8) ADD_FOUR_ROWS(12)
    }
    sums[get_global_id(0)] = sum_lanes(a + b + c + d);
}
