//! A spec's file format. The doc comments here are the descriptions in its JSON schema.

use std::borrow::Cow;
use std::fmt;
use std::path::PathBuf;

use indexmap::IndexMap;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{self, MapAccess, SeqAccess, Visitor, value};
use serde::{Deserialize, Deserializer};

use super::argument_keys::{Arg, StructDefinition};
use crate::verify::CompareMode;

/// How clscope runs, checks and tunes an OpenCL kernel. Paths are relative to this file.
#[derive(Deserialize, JsonSchema)]
#[serde(
    deny_unknown_fields,
    expecting = "a spec, with keys such as `source`, `kernel` and `args`"
)]
#[schemars(title = "clscope kernel spec")]
pub struct SpecFile {
    /// The .cl file, or a SPIR-V module.
    #[serde(rename = "source")]
    pub source_path: PathBuf,
    /// The kernel to run, unless there are `steps`.
    #[serde(rename = "kernel")]
    pub kernel_name: Option<String>,
    /// The compiler options.
    #[serde(default)]
    pub options: OneOrMany<String>,
    /// The include directories.
    #[serde(default)]
    #[serde(rename = "include")]
    pub include_directories: OneOrMany<PathBuf>,
    /// More compiler options for `source` alone, if there are other units.
    #[serde(default)]
    pub source_options: OneOrMany<String>,
    /// Other units, which are compiled separately and linked with `source`.
    #[serde(default, rename = "link")]
    pub linked_units: OneOrMany<LinkedUnit>,
    /// The linker's options.
    pub link_options: Option<OneOrMany<String>>,
    /// Names for use in expressions only.
    #[serde(default)]
    pub constants: IndexMap<String, ScalarText>,
    /// The values to try for each name, passed as -D.
    #[serde(default)]
    pub parameters: IndexMap<String, OneOrMany<ScalarText>>,
    /// Computed macros, passed as -D.
    #[serde(default)]
    pub defines: IndexMap<String, ScalarText>,
    /// Conditions that a combination of parameters must satisfy.
    #[serde(default)]
    pub restrictions: OneOrMany<ScalarText>,
    /// The number of work-items in each dimension.
    #[serde(rename = "global")]
    pub global_size: Option<OneOrMany<ScalarText>>,
    /// The work-group size. Without it, the driver chooses.
    #[serde(rename = "local")]
    pub local_size: Option<OneOrMany<ScalarText>>,
    /// The global id of the first work-item in each dimension.
    #[serde(rename = "offset")]
    pub global_offset: Option<OneOrMany<ScalarText>>,
    /// Structs, by name. Each may contain earlier ones.
    #[serde(default, rename = "types")]
    pub struct_types: IndexMap<String, StructDefinition>,
    /// The kernel's arguments, in order.
    pub args: Vec<Arg>,
    /// Buffers that are not arguments themselves, such as the parent of sub-buffers.
    #[serde(default)]
    pub buffers: Vec<Arg>,
    /// A shell command that writes NAME.npy to $CLSCOPE_OUTPUT_DIR for each argument with
    /// `fill: generated`. It runs only once the user has allowed it.
    #[serde(rename = "generate")]
    pub generate_command: Option<String>,
    /// How many times the kernel, or all of the steps, run.
    #[serde(rename = "repeat")]
    pub repeat_count: Option<ScalarText>,
    #[serde(rename = "swap")]
    pub swapped_names: Option<SwappedNames>,
    /// Several kernels that run in sequence and are timed together.
    #[serde(default)]
    pub steps: Vec<StepDefinition>,
    /// The source of the expected outputs.
    #[serde(rename = "expect")]
    pub expectation: Option<Expect>,
    #[serde(rename = "compare")]
    pub compare_mode: Option<CompareMode>,
    pub tolerance: Option<ToleranceSetting>,
    /// The error allowed in 64-bit integer outputs that hold scaled floats: a fraction of each
    /// expected magnitude, or of the output's median magnitude if that is larger.
    pub fixed_point_tolerance: Option<f64>,
    /// The floating-point operations in one run.
    #[serde(rename = "flops")]
    pub flop_count: Option<ScalarText>,
    /// The bytes read and written in one run.
    #[serde(rename = "bytes")]
    pub byte_count: Option<ScalarText>,
    #[serde(default)]
    pub objective: TuningObjective,
    pub origin: Option<super::SpecOrigin>,
}

/// What a search minimizes: the time of a launch, or its energy on an NVIDIA GPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "Objective")]
pub enum TuningObjective {
    #[default]
    Time,
    Energy,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Step")]
pub struct StepDefinition {
    #[serde(rename = "kernel")]
    pub kernel_name: String,
    #[serde(rename = "global")]
    pub global_size: OneOrMany<ScalarText>,
    #[serde(rename = "local")]
    pub local_size: Option<OneOrMany<ScalarText>>,
    /// The names of the kernel's arguments, in order. The default is all.
    pub args: Option<Vec<String>>,
    #[serde(rename = "offset")]
    pub global_offset: Option<OneOrMany<ScalarText>>,
    /// How many times this step runs.
    #[serde(rename = "repeat")]
    pub repeat_count: Option<ScalarText>,
    #[serde(rename = "swap")]
    pub swapped_names: Option<SwappedNames>,
}

/// Buffers that are exchanged after each repetition. Three or more rotate.
#[derive(Deserialize, JsonSchema)]
#[serde(
    untagged,
    expecting = "`swap` is a list of argument names, or a list of such lists"
)]
#[schemars(rename = "Swap")]
pub enum SwappedNames {
    Single(Vec<String>),
    Several(Vec<Vec<String>>),
}

#[derive(Deserialize, JsonSchema)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "a linked unit is a path, or a map with `source` and `options`"
)]
#[schemars(rename = "Unit")]
pub enum LinkedUnit {
    Path(PathBuf),
    WithOptions {
        #[serde(rename = "source")]
        source_path: PathBuf,
        /// More compiler options for this unit alone.
        #[serde(default)]
        options: OneOrMany<String>,
    },
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Expect {
    /// A reference kernel that computes the same outputs.
    #[serde(rename = "kernel")]
    pub kernel_name: Option<String>,
    /// The reference kernel's file. The default is the spec's source.
    #[serde(rename = "source")]
    pub source_path: Option<PathBuf>,
    /// The default is the spec's `global`, with the first valid parameters.
    #[serde(rename = "global")]
    pub global_size: Option<OneOrMany<ScalarText>>,
    /// Not inherited from the spec.
    #[serde(rename = "local")]
    pub local_size: Option<OneOrMany<ScalarText>>,
    /// Names of the spec's arguments, or new arguments. The default is the spec's `args`.
    pub args: Option<Vec<NameOrArg>>,
    /// The default is the spec's `offset`, unless `global` is set here.
    #[serde(rename = "offset")]
    pub global_offset: Option<OneOrMany<ScalarText>>,
    /// Several reference kernels, instead of `kernel`.
    #[serde(default)]
    pub steps: Vec<StepDefinition>,
    /// The default is the spec's `repeat`.
    #[serde(rename = "repeat")]
    pub repeat_count: Option<ScalarText>,
    /// The default is the spec's `swap`, unless `repeat` is set here.
    #[serde(rename = "swap")]
    pub swapped_names: Option<SwappedNames>,
    /// Instead of a kernel, a shell command that reads NAME.npy from $CLSCOPE_INPUT_DIR, and writes
    /// NAME.npy to $CLSCOPE_OUTPUT_DIR for each output. It runs only once the user has allowed it.
    #[serde(rename = "command")]
    pub reference_command: Option<String>,
    /// A .npy or .bin file for each output, instead of a reference kernel.
    #[serde(default)]
    pub files: IndexMap<String, PathBuf>,
    #[serde(rename = "compare")]
    pub compare_mode: Option<CompareMode>,
    pub tolerance: Option<ToleranceSetting>,
}

/// The error allowed in each value, instead of the automatic tolerance. A number is a fraction of
/// each expected magnitude, or of the output's median magnitude if that is larger.
#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(
    untagged,
    expecting = "`tolerance` is a number, or a map with `relative`, `absolute` or `ulp`"
)]
#[schemars(rename = "Tolerance")]
pub enum ToleranceSetting {
    Scaled(f64),
    Terms(ToleranceTerms),
}

/// The terms are summed. Only `absolute` applies to integers.
#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ToleranceTerms {
    /// A fraction of each expected magnitude.
    pub relative: f64,
    pub absolute: f64,
    /// Units in the last place of each expected value.
    pub ulp: f64,
}

/// The unparsed text of a number, a keyword or an expression.
#[derive(Clone, Default, Deserialize)]
#[serde(transparent)]
pub struct ScalarText(String);

impl ScalarText {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    /// Returns the trimmed text, or `None` if the value is blank.
    pub fn as_non_blank(&self) -> Option<&str> {
        Some(self.0.trim()).filter(|text| !["", "~", "null"].contains(text))
    }
}

impl JsonSchema for ScalarText {
    fn schema_name() -> Cow<'static, str> {
        "Expression".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": ["string", "number", "boolean"] })
    }
}

/// A list, or one item without the brackets.
#[derive(Clone)]
pub struct OneOrMany<T>(pub Vec<T>);

impl<T> Default for OneOrMany<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: JsonSchema> JsonSchema for OneOrMany<T> {
    fn schema_name() -> Cow<'static, str> {
        format!("{}List", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let item = generator.subschema_for::<T>();
        json_schema!({ "anyOf": [item, { "type": "array", "items": item }] })
    }
}

// Unlike an untagged enum, a visitor preserves the line and the message of an item's error.
impl<'de, T: Deserialize<'de>> Deserialize<'de> for OneOrMany<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct ListVisitor<T>(std::marker::PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for ListVisitor<T> {
            type Value = Vec<T>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a value or a list of values")
            }

            fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Vec<T>, A::Error> {
                Vec::deserialize(value::SeqAccessDeserializer::new(items))
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Vec<T>, E> {
                T::deserialize(value::StrDeserializer::new(text)).map(|item| vec![item])
            }

            fn visit_unit<E: de::Error>(self) -> Result<Vec<T>, E> {
                Ok(Vec::new())
            }

            fn visit_bool<E: de::Error>(self, value: bool) -> Result<Vec<T>, E> {
                self.visit_str(&value.to_string())
            }

            fn visit_u64<E: de::Error>(self, value: u64) -> Result<Vec<T>, E> {
                self.visit_str(&value.to_string())
            }

            fn visit_i64<E: de::Error>(self, value: i64) -> Result<Vec<T>, E> {
                self.visit_str(&value.to_string())
            }

            fn visit_f64<E: de::Error>(self, value: f64) -> Result<Vec<T>, E> {
                self.visit_str(&format!("{value:?}"))
            }
        }
        deserializer
            .deserialize_any(ListVisitor(std::marker::PhantomData))
            .map(Self)
    }
}

#[derive(JsonSchema)]
#[schemars(untagged)]
pub enum NameOrArg {
    Name(String),
    Arg(Box<Arg>),
}

impl<'de> Deserialize<'de> for NameOrArg {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct NameOrArgVisitor;

        impl<'de> Visitor<'de> for NameOrArgVisitor {
            type Value = NameOrArg;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("an argument or its name")
            }

            fn visit_str<E: de::Error>(self, name: &str) -> Result<NameOrArg, E> {
                Ok(NameOrArg::Name(name.into()))
            }

            fn visit_map<A: MapAccess<'de>>(self, keys: A) -> Result<NameOrArg, A::Error> {
                Box::deserialize(value::MapAccessDeserializer::new(keys)).map(NameOrArg::Arg)
            }
        }
        deserializer.deserialize_any(NameOrArgVisitor)
    }
}
