// Vectors of WIDTH lanes, where a width of 1 is the scalar type.

#define PASTE(a, b) a##b
#define JOIN(a, b) PASTE(a, b)

#if WIDTH == 1
#define VECTOR_NAME(name) name
#define load_uints(address) (*(address))
#else
#define VECTOR_NAME(name) JOIN(name, WIDTH)
#define load_uints(address) VECTOR_NAME(vload)(0, address)
#endif

typedef VECTOR_NAME(uint) UintVector;

// The hint stops a compiler that vectorizes across work-items from widening code that already fills
// its registers.
#define KERNEL(type) \
    kernel __attribute__((reqd_work_group_size(GROUP, 1, 1), vec_type_hint(type))) void

static inline uint sum_lanes(const UintVector words) {
#if WIDTH == 1
    return words;
#else
    uint lanes[WIDTH], sum = 0;
    VECTOR_NAME(vstore)(words, 0, lanes);
    for (uint lane = 0; lane < WIDTH; lane++) sum += lanes[lane];
    return sum;
#endif
}
