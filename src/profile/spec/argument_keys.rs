//! The file format of arguments and struct types. The doc comments here are the descriptions in the
//! JSON schema.

use std::borrow::Cow;
use std::fmt;
use std::path::PathBuf;

use indexmap::IndexMap;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{self, MapAccess, SeqAccess, Visitor, value};
use serde::{Deserialize, Deserializer};

use super::file::{OneOrMany, ScalarText};
use crate::yaml::ValidationError;

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Arg {
    pub name: String,
    /// A type such as float, uchar4, sampler, bytes or one of `types`. For a buffer or an image,
    /// the element type.
    #[serde(default, deserialize_with = "deserialize_some")]
    #[serde(rename = "type")]
    pub type_name: Option<ScalarText>,
    /// A scalar's value, a vector's values, a struct's fields, or a sampler's modes.
    #[serde(default, deserialize_with = "deserialize_some")]
    pub value: Option<ValueNode>,
    /// Instead of `value`, its bytes in memory order as hexadecimal digits.
    #[serde(default, deserialize_with = "deserialize_some")]
    #[serde(rename = "hex")]
    pub hex_digits: Option<ScalarText>,
    /// The number of elements in a buffer.
    #[serde(default, deserialize_with = "deserialize_some")]
    #[serde(rename = "count")]
    pub element_count: Option<ScalarText>,
    /// The size of an image in each dimension. An array's last size is its number of layers.
    #[serde(rename = "image")]
    pub image_size: Option<OneOrMany<ScalarText>>,
    /// 1d, 2d, 3d, 1d-array, 2d-array or 1d-buffer. The default depends on the number of sizes.
    pub image_type: Option<String>,
    /// Such as BGRA. The default is R, RG or RGBA, by the width of `type`.
    pub channel_order: Option<String>,
    /// Such as UNORM_INT8. The default depends on `type` and `normalized`.
    pub channel_type: Option<String>,
    /// Whether kernels read an image's 8-bit or 16-bit integer channels as floats.
    #[serde(default)]
    #[serde(rename = "normalized")]
    pub is_normalized: bool,
    #[serde(rename = "memory")]
    pub address_space: Option<AddressSpace>,
    /// random, indices, zeros, ones, ramp, generated or a number. Without it, an output must be
    /// fully written.
    pub fill: Option<ScalarText>,
    /// The minimum and maximum random value.
    #[serde(rename = "range")]
    pub random_range: Option<[ScalarText; 2]>,
    /// The seed of the random values. The default is a hash of the name.
    pub seed: Option<u64>,
    /// The fills of single fields of a struct buffer, by a path such as inner.mass.
    #[serde(default, rename = "fields")]
    pub field_fills: IndexMap<String, FieldFill>,
    /// A .npy file with the values, or a .bin file with the raw bytes.
    #[serde(rename = "file")]
    pub file_path: Option<PathBuf>,
    /// Whether the argument is verified after a run.
    #[serde(default)]
    #[serde(rename = "output")]
    pub is_output: bool,
    /// Whether a write to the buffer or the image is an error.
    #[serde(default, rename = "read_only")]
    pub is_read_only: bool,
    /// Whether the argument is a null pointer.
    #[serde(default, rename = "null_pointer")]
    pub is_null_pointer: bool,
    /// The name of the buffer or the image whose memory this argument shares.
    #[serde(rename = "buffer")]
    pub parent_name: Option<String>,
    /// The offset in `buffer`, in bytes.
    pub byte_offset: Option<ScalarText>,
    /// The bytes in each row of an image that is made from `buffer`.
    pub row_pitch: Option<ScalarText>,
}

impl Arg {
    pub fn is_generated(&self) -> bool {
        self.fill.as_ref().and_then(ScalarText::as_non_blank) == Some("generated")
    }

    /// Fails for the first key, besides `name`, that is not in the space-separated `valid_keys`.
    pub fn check_keys(
        &self,
        valid_keys: &str,
        description: &str,
        key_path: &str,
    ) -> Result<(), ValidationError> {
        let keys = [
            ("type", self.type_name.is_some()),
            ("value", self.value.is_some()),
            ("hex", self.hex_digits.is_some()),
            ("count", self.element_count.is_some()),
            ("image", self.image_size.is_some()),
            ("image_type", self.image_type.is_some()),
            ("channel_order", self.channel_order.is_some()),
            ("channel_type", self.channel_type.is_some()),
            ("normalized", self.is_normalized),
            ("memory", self.address_space.is_some()),
            ("fill", self.fill.is_some()),
            ("range", self.random_range.is_some()),
            ("seed", self.seed.is_some()),
            ("fields", !self.field_fills.is_empty()),
            ("file", self.file_path.is_some()),
            ("output", self.is_output),
            ("read_only", self.is_read_only),
            ("null_pointer", self.is_null_pointer),
            ("buffer", self.parent_name.is_some()),
            ("byte_offset", self.byte_offset.is_some()),
            ("row_pitch", self.row_pitch.is_some()),
        ];
        let is_valid = |key| valid_keys.split(' ').any(|valid_key| valid_key == key);
        match keys.iter().find(|(key, is_set)| *is_set && !is_valid(*key)) {
            None => Ok(()),
            Some((key, _)) => Err(ValidationError::new(
                &format!("{key_path}/{key}"),
                format!(
                    "`{key}` is not valid for {description}, whose keys are {}",
                    valid_keys.replace(' ', ", ")
                ),
            )),
        }
    }
}

/// A buffer's address space or SVM level. The default is global.
#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(rename = "Space")]
pub enum AddressSpace {
    Global,
    Constant,
    Local,
    #[serde(alias = "svm")]
    SvmCoarse,
    SvmFine,
    SvmSystem,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FieldFill {
    pub fill: Option<ScalarText>,
    #[serde(rename = "range")]
    pub random_range: Option<[ScalarText; 2]>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Struct")]
pub struct StructDefinition {
    pub fields: Vec<FieldDefinition>,
    /// In bytes. The default is that of C's layout.
    #[serde(rename = "size")]
    pub size_bytes: Option<ScalarText>,
    /// Whether the fields have no padding between them.
    #[serde(default, rename = "packed")]
    pub is_packed: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Field")]
pub struct FieldDefinition {
    pub name: String,
    #[serde(rename = "type")]
    pub type_name: ScalarText,
    /// An array's length, over all of its dimensions.
    #[serde(rename = "count")]
    pub element_count: Option<ScalarText>,
    /// In bytes. The default is that of C's layout.
    #[serde(rename = "offset")]
    pub offset_bytes: Option<ScalarText>,
}

/// Distinguishes a key with a blank value, which gives `Some`, from a missing key.
fn deserialize_some<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}

/// An unparsed value of any type.
#[derive(Clone)]
pub enum ValueNode {
    Scalar(ScalarText),
    List(Vec<ValueNode>),
    Map(IndexMap<String, ValueNode>),
}

impl JsonSchema for ValueNode {
    fn schema_name() -> Cow<'static, str> {
        "Value".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": ["string", "number", "boolean", "array", "object"] })
    }
}

impl<'de> Deserialize<'de> for ValueNode {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct NodeVisitor;

        impl<'de> Visitor<'de> for NodeVisitor {
            type Value = ValueNode;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a value, a list of values or a map of fields")
            }

            fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<ValueNode, A::Error> {
                Vec::deserialize(value::SeqAccessDeserializer::new(items)).map(ValueNode::List)
            }

            fn visit_map<A: MapAccess<'de>>(self, fields: A) -> Result<ValueNode, A::Error> {
                IndexMap::deserialize(value::MapAccessDeserializer::new(fields)).map(ValueNode::Map)
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<ValueNode, E> {
                Ok(ValueNode::Scalar(ScalarText::new(text)))
            }

            fn visit_unit<E: de::Error>(self) -> Result<ValueNode, E> {
                self.visit_str("")
            }

            fn visit_bool<E: de::Error>(self, value: bool) -> Result<ValueNode, E> {
                self.visit_str(&value.to_string())
            }

            fn visit_u64<E: de::Error>(self, value: u64) -> Result<ValueNode, E> {
                self.visit_str(&value.to_string())
            }

            fn visit_i64<E: de::Error>(self, value: i64) -> Result<ValueNode, E> {
                self.visit_str(&value.to_string())
            }

            fn visit_f64<E: de::Error>(self, value: f64) -> Result<ValueNode, E> {
                self.visit_str(&format!("{value:?}"))
            }
        }
        deserializer.deserialize_any(NodeVisitor)
    }
}
