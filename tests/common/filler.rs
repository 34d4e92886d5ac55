//! Embeds a kernel among valid, unrelated ones, as input for `clscope reduce`.

/// The content of `common.h`, which the generated source includes.
pub const HEADER_SOURCE: &str =
    "#pragma once\n#define SCALE 3.0f\ntypedef struct {\n    float a, b;\n} Pair;\n";

const EXPRESSIONS: [&str; 6] = [
    "a * b + SCALE",
    "fmin(a, b) - 1.0f",
    "sqrt(fabs(a)) + b",
    "a > b ? a - b : b",
    "mad(a, a, b)",
    "clamp(a, -b, b * b)",
];
const FINAL_STATEMENTS: [&str; 3] = [
    "if (sum > SCALE) {
        sum -= SCALE;
    } else {
        sum *= 0.5f;
    }",
    "local float shared[64];
    shared[i % 64] = sum;
    barrier(CLK_LOCAL_MEM_FENCE);
    sum += shared[(i + 1) % 64];
    sum *= 0.25f;",
    "Pair pair = { sum, in[0] };
    while (pair.a > 8.0f) {
        pair.a *= 0.5f;
    }
    sum = pair.a + pair.b;",
];

/// Generates a function and a kernel, of 20 lines together.
fn generate_kernel(index: usize) -> String {
    let name: String = [index / 26, index % 26]
        .iter()
        .map(|letter| char::from(b'a' + *letter as u8))
        .collect();
    let first_expression = EXPRESSIONS[index % 6];
    let second_expression = EXPRESSIONS[index / 6 % 6];
    let final_statements = FINAL_STATEMENTS[index % 3];
    format!(
        "// Combines two samples.
float mix_{name}(float a, float b) {{
    a = {first_expression};
    return {second_expression};
}}

kernel void filter_{name}(global float *out, global const float *in, int count) {{
    int i = get_global_id(0);
    float sum = 0.0f;
    for (int j = 0; j < count; j++) {{
        sum += mix_{name}(in[i + j], {index}.0f);
    }}
    {final_statements}
    out[i] = sum;
}}

"
    )
}

/// Returns a source with `code` about two thirds of the way through `kernel_count` kernels.
pub fn embed_in_filler(code: &str, kernel_count: usize) -> String {
    let split_index = kernel_count * 19 / 30;
    let prefix: String = (0..split_index).map(generate_kernel).collect();
    let suffix: String = (split_index..kernel_count).map(generate_kernel).collect();
    format!("#include \"common.h\"\n\n{prefix}{code}\n{suffix}")
}

/// The bodies of the helper functions, which call the helper `PREVIOUS`.
const HELPER_BODIES: [&str; 4] = [
    "    uint state = a ^ NUMBERu;
    for (uint round = 0; round < 3; round++) {
        state = state * 1664525u + b;
        state ^= state >> 13;
    }
    return state + PREVIOUS(b, 7u);",
    "    uint low = min(a, b), high = max(a, b);
    if (high - low > NUMBERu) {
        high -= low;
    } else {
        high += PREVIOUS(low, 3u);
    }
    return high ^ (low << 2);",
    "    uint table[4] = { a, b, a + b, NUMBERu };
    uint total = 0;
    for (int index = 0; index < 4; index++) {
        total += table[(index + a) % 4] * 31u;
    }
    return total - PREVIOUS(a, total);",
    "    uint2 pair = (uint2)(a, b);
    pair += pair.yx * NUMBERu;
    while (pair.x > 4096u) {
        pair.x >>= 3;
    }
    return a & 1 ? pair.x + pair.y : PREVIOUS(pair.y, pair.x);",
];
/// Groups of statements for a kernel's body, which all contribute to `checksum`.
const KERNEL_STATEMENTS: [&str; 3] = [
    "    uint seed_NUMBER = HELPER(checksum, NUMBERu);
    uint mask_NUMBER = seed_NUMBER >> 7 | 1u;
    checksum += seed_NUMBER & mask_NUMBER;
",
    "    if (checksum % 3u == 0) {
        checksum ^= HELPER(checksum, 5u);
    } else {
        checksum += NUMBERu;
    }
",
    "    uint total_NUMBER = 0;
    for (uint term = 0; term < 3; term++) {
        total_NUMBER += HELPER(term, checksum);
    }
    checksum = rotate(checksum, 5u) ^ total_NUMBER;
",
];

/// Surrounds `kernel` with about `50 * scale` valid lines: other kernels, helper functions that it
/// calls, and statements between its own. Their result is added to its last statement.
pub fn interleave_with_filler(kernel: &str, scale: usize) -> String {
    let helper_count = 2 * scale + scale / 4;
    let mut code = String::new();
    for index in 0..helper_count {
        // Each chain of calls has three functions.
        let previous = match index % 3 {
            0 => "hadd".into(),
            _ => format!("scramble_{}", index - 1),
        };
        let body = HELPER_BODIES[index % 4]
            .replace("NUMBER", &(index * 37 + 11).to_string())
            .replace("PREVIOUS", &previous);
        code += &format!("uint scramble_{index}(uint a, uint b) {{\n{body}\n}}\n\n");
    }
    let lines: Vec<&str> = kernel.lines().collect();
    let [signature, statements @ .., last_statement, end] = &lines[..] else {
        panic!("expected a kernel with one statement on each line");
    };
    code += &format!("{signature}\n    uint checksum = get_global_id(0);\n");
    let is_top_level = |line: &&str| !line.starts_with("     ") && !line.starts_with("    }");
    let gap_count = statements.iter().copied().filter(is_top_level).count();
    let mut groups = (0..helper_count).map(|index| {
        KERNEL_STATEMENTS[index % 3]
            .replace("NUMBER", &index.to_string())
            .replace("HELPER", &format!("scramble_{index}"))
    });
    for line in statements {
        if is_top_level(line) {
            code.extend(groups.by_ref().take(helper_count / gap_count));
        }
        code += &format!("{line}\n");
    }
    code.extend(groups);
    let last_statement = last_statement.replace(';', " + (int)(checksum & 255u);");
    embed_in_filler(&format!("{code}{last_statement}\n{end}\n"), scale)
}
