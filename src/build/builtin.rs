//! Redefines OpenCL C's built-in functions in the preamble of a program's variant.

/// Defines `name(parameters)` as a macro whose body `format_body` builds from the name of the
/// original function.
///
/// PoCL renames each built-in function with a macro. Any other macro of that name, from a driver or
/// from `-D`, is left unchanged, since a second macro could not expand it.
pub fn format_builtin_override(
    name: &str,
    parameters: &str,
    format_body: &dyn Fn(&str) -> String,
) -> String {
    let definition = format!("#define {name}({parameters})");
    let (plain_body, pocl_body) = (format_body(name), format_body(&format!("_cl_{name}")));
    format!(
        "#ifndef {name}\n{definition} {plain_body}\n\
         #elif defined(POCL_DEVICE_ADDRESS_BITS)\n#undef {name}\n{definition} {pocl_body}\n#endif\n"
    )
}
