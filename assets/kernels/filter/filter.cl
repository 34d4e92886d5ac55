// Filters a one-channel image with TAPS by TAPS weights, or with a row and a column of them if
// SEPARABLE is defined.
//
// A work-item keeps a tile of ROWS vectors in registers, so the separable filter also reads and
// writes the image only once. Coordinates are clamped to the edge. The image width is a multiple of
// WIDTH.

#define PASTE(a, b) a##b
#define JOIN(a, b) PASTE(a, b)
#define UNROLL _Pragma("unroll")
#define RADIUS (TAPS / 2)

typedef JOIN(float, WIDTH) Vector;

// For consecutive vectors `a` and `b`, SHIFTS_BEFORE lists the vectors that start 1 to 4 lanes
// before `b`, and SHIFTS_AFTER those that start 1 to 4 lanes into `a`.
#if WIDTH == 4
#define LAST_LANE(a) a.s3
#define SHIFTS_BEFORE(a, b) \
    (Vector)(a.s3, b.s012), (Vector)(a.s23, b.s01), (Vector)(a.s123, b.s0), a
#define SHIFTS_AFTER(a, b) (Vector)(a.s123, b.s0), (Vector)(a.s23, b.s01), (Vector)(a.s3, b.s012), b
#elif WIDTH == 8
#define LAST_LANE(a) a.s7
#define SHIFTS_BEFORE(a, b) \
    (Vector)(a.s7, b.lo, b.s456), (Vector)(a.s67, b.lo, b.s45), \
        (Vector)(a.s567, b.lo, b.s4), (Vector)(a.hi, b.lo)
#define SHIFTS_AFTER(a, b) \
    (Vector)(a.s123, a.hi, b.s0), (Vector)(a.s23, a.hi, b.s01), \
        (Vector)(a.s3, a.hi, b.s012), (Vector)(a.hi, b.lo)
#else
#define LAST_LANE(a) a.sf
#define SHIFTS_BEFORE(a, b) \
    (Vector)(a.sf, b.lo, b.s89ab, b.scde), (Vector)(a.sef, b.lo, b.s89ab, b.scd), \
        (Vector)(a.sdef, b.lo, b.s89ab, b.sc), (Vector)(a.scdef, b.lo, b.s89ab)
#define SHIFTS_AFTER(a, b) \
    (Vector)(a.s123, a.s4567, a.hi, b.s0), (Vector)(a.s23, a.s4567, a.hi, b.s01), \
        (Vector)(a.s3, a.s4567, a.hi, b.s012), (Vector)(a.s4567, a.hi, b.s0123)
#endif

// `columns` counts vectors. A separable filter's `weights` are its row, then its column.
kernel __attribute__((reqd_work_group_size(GROUP_X, GROUP_Y, 1), vec_type_hint(Vector))) void
filter(global const Vector *restrict source, global Vector *restrict target,
       constant float *restrict weights, const int columns, const int height) {
    const int top = get_global_id(1) * ROWS;
    if (top >= height) return;
    // On a CPU one work-item processes the entire row, for hardware prefetching.
    for (int x = get_global_id(0); x < columns; x += get_global_size(0)) {
        Vector sums[ROWS];
        UNROLL for (int row = 0; row < ROWS; row++) sums[row] = 0.0f;

        UNROLL for (int line = 0; line < ROWS + TAPS - 1; line++) {
            global const Vector *source_row =
                source + clamp(top + line - RADIUS, 0, height - 1) * columns;
            const Vector middle = source_row[x];
            Vector left = source_row[max(x - 1, 0)], right = source_row[min(x + 1, columns - 1)];
            left = x == 0 ? (Vector)middle.s0 : left;
            right = x == columns - 1 ? (Vector)LAST_LANE(middle) : right;
            const Vector before[] = {middle, SHIFTS_BEFORE(left, middle)},
                         after[] = {middle, SHIFTS_AFTER(middle, right)};
#define SHIFTED(tap) (tap < RADIUS ? before[RADIUS - tap] : after[tap - RADIUS])

#ifdef SEPARABLE
            Vector row_sum = weights[0] * SHIFTED(0);
            UNROLL for (int tap = 1; tap < TAPS; tap++) row_sum += weights[tap] * SHIFTED(tap);
#endif
            UNROLL for (int row = 0; row < ROWS; row++) {
                const int tap_y = line - row;
                if (tap_y < 0 || tap_y >= TAPS) continue;
#ifdef SEPARABLE
                sums[row] += weights[TAPS + tap_y] * row_sum;
#else
                UNROLL for (int tap = 0; tap < TAPS; tap++)
                    sums[row] += weights[tap_y * TAPS + tap] * SHIFTED(tap);
#endif
            }
        }

        UNROLL for (int row = 0; row < ROWS; row++) {
            if (top + row < height) target[(top + row) * columns + x] = sums[row];
        }
    }
}
