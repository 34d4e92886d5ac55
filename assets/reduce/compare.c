/* One field of an output. `kind` is 'i', 'u' or 'f', for signed, unsigned or floating-point. */
struct field {
    const char *name;
    char kind;
    size_t scalar_size, element_size, element_count;
    /* The offset of each of the field's scalars within an element. */
    const size_t *offsets;
    size_t offset_count;
    double tolerance;
    int compares_sum;
};

long double read_value(const struct field *field, const void *bytes) {
    union { cl_ulong bits; float f; double d; } value = {0};
    size_t bit_count = 8 * field->scalar_size;
    memcpy(&value, bytes, field->scalar_size);
    if (field->kind == 'u') return value.bits;
    if (field->kind == 'i') return (cl_long)(value.bits << (64 - bit_count)) >> (64 - bit_count);
    if (bit_count > 16) return bit_count == 32 ? value.f : value.d;
    int exponent = value.bits >> 10 & 31, mantissa = value.bits & 1023;
    double magnitude = exponent ? (1024.0 + mantissa) * (1 << (exponent - 1)) : mantissa;
    if (exponent == 31) magnitude = mantissa ? NAN : INFINITY;
    return (value.bits >> 15 ? -magnitude : magnitude) / (1 << 24);
}

int is_wrong(long double actual, long double expected, double tolerance) {
    if (actual == expected || (isnan(actual) && isnan(expected))) return 0;
    return !(actual - expected <= tolerance && expected - actual <= tolerance);
}

/* Prints the first wrong values, and returns their number. */
size_t compare_field(struct field field, const char *actual_data, const char *expected_data) {
    int digits = field.kind == 'f' && field.scalar_size < 8 ? 9 : 20;
    size_t wrong_count = 0;
    long double actual_sum = 0, expected_sum = 0;
    for (size_t index = 0; index < field.element_count * field.offset_count; index++) {
        size_t offset = index / field.offset_count * field.element_size
            + field.offsets[index % field.offset_count];
        long double actual = read_value(&field, actual_data + offset);
        long double expected = read_value(&field, expected_data + offset);
        actual_sum += actual;
        expected_sum += expected;
        if (!field.compares_sum && is_wrong(actual, expected, field.tolerance) && wrong_count++ < 16)
            printf("%s[%zu] = %.*Lg, expected %.*Lg\n", field.name, index, digits, actual, digits, expected);
    }
    if (!field.compares_sum || !is_wrong(actual_sum, expected_sum, field.tolerance)) return wrong_count;
    printf("the sum of %s = %.20Lg, expected %.20Lg\n", field.name, actual_sum, expected_sum);
    return 1;
}
