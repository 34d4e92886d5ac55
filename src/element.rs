//! OpenCL C's scalar and vector types, as bytes.

use std::fmt;

use half::f16;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ScalarClass {
    Signed,
    Unsigned,
    Float,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ScalarType {
    #[serde(rename = "class")]
    pub scalar_class: ScalarClass,
    #[serde(rename = "bytes")]
    pub size_bytes: usize,
}

pub const SCALAR_TYPES: [(&str, ScalarClass, usize); 11] = [
    ("char", ScalarClass::Signed, 1),
    ("uchar", ScalarClass::Unsigned, 1),
    ("short", ScalarClass::Signed, 2),
    ("ushort", ScalarClass::Unsigned, 2),
    ("int", ScalarClass::Signed, 4),
    ("uint", ScalarClass::Unsigned, 4),
    ("long", ScalarClass::Signed, 8),
    ("ulong", ScalarClass::Unsigned, 8),
    ("half", ScalarClass::Float, 2),
    ("float", ScalarClass::Float, 4),
    ("double", ScalarClass::Float, 8),
];

impl ScalarType {
    pub fn is_float(self) -> bool {
        self.scalar_class == ScalarClass::Float
    }

    pub fn integer_range(self) -> std::ops::RangeInclusive<i128> {
        let bits = 8 * self.size_bytes as u32;
        if self.scalar_class == ScalarClass::Unsigned {
            0..=(1 << bits) - 1
        } else {
            -(1 << (bits - 1))..=(1 << (bits - 1)) - 1
        }
    }

    /// An integer wraps, and a float rounds.
    pub fn push_integer(self, value: i128, output: &mut Vec<u8>) {
        if self.is_float() {
            self.push_float(value as f64, output)
        } else {
            output.extend(&value.to_le_bytes()[..self.size_bytes])
        }
    }

    pub fn push_float(self, value: f64, output: &mut Vec<u8>) {
        match (self.scalar_class, self.size_bytes) {
            (ScalarClass::Float, 2) => output.extend(f16::from_f64(value).to_le_bytes()),
            (ScalarClass::Float, 4) => output.extend((value as f32).to_le_bytes()),
            (ScalarClass::Float, _) => output.extend(value.to_le_bytes()),
            _ => self.push_integer(value as i128, output),
        }
    }

    /// The value of one scalar's bytes. A 64-bit integer may round, so exact checks compare the
    /// bytes.
    #[inline]
    pub fn decode_float(self, bytes: &[u8]) -> f64 {
        match (self.scalar_class, bytes) {
            (ScalarClass::Float, &[a, b, c, d]) => f32::from_le_bytes([a, b, c, d]).into(),
            (ScalarClass::Float, &[a, b]) => f16::from_le_bytes([a, b]).into(),
            (ScalarClass::Float, _) => bytes.try_into().map_or(f64::NAN, f64::from_le_bytes),
            _ => self.decode_integer(bytes) as f64,
        }
    }

    pub fn decode_integer(self, bytes: &[u8]) -> i128 {
        let is_negative = self.scalar_class == ScalarClass::Signed
            && bytes.last().is_some_and(|high_byte| high_byte & 0x80 != 0);
        bytes
            .iter()
            .rev()
            .fold(if is_negative { -1 } else { 0 }, |value, byte| {
                value << 8 | i128::from(*byte)
            })
    }

    pub fn format_value(self, bytes: &[u8]) -> String {
        match (self.scalar_class, self.size_bytes) {
            (ScalarClass::Float, 8) => format!("{:?}", self.decode_float(bytes)),
            (ScalarClass::Float, _) => format!("{:?}", self.decode_float(bytes) as f32),
            _ => self.decode_integer(bytes).to_string(),
        }
    }
}

impl fmt::Display for ScalarType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(
            SCALAR_TYPES
                .iter()
                .find(|(_, class, bytes)| (*class, *bytes) == (self.scalar_class, self.size_bytes))
                .map_or("?", |(name, ..)| name),
        )
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ElementType {
    #[serde(rename = "scalar")]
    pub scalar_type: ScalarType,
    #[serde(rename = "width")]
    pub vector_width: usize,
}

impl ElementType {
    pub const BYTE: Self = Self {
        scalar_type: ScalarType {
            scalar_class: ScalarClass::Unsigned,
            size_bytes: 1,
        },
        vector_width: 1,
    };

    /// Unlike [`Self::parse`], this is case-sensitive: `FLOAT` may be any typedef.
    pub fn from_declared_name(name: &str) -> Option<Self> {
        Self::parse(name).filter(|_| !name.contains(char::is_uppercase))
    }

    /// Parses names such as "float4" and "unsigned int".
    pub fn parse(name: &str) -> Option<Self> {
        let name = name.trim().to_lowercase();
        let name = if name == "unsigned" {
            "uint".into()
        } else {
            name.replace("unsigned ", "u")
        };
        let (base, width) = name.split_at(
            name.find(|c: char| c.is_ascii_digit())
                .unwrap_or(name.len()),
        );
        let width = if width.is_empty() {
            1
        } else {
            width
                .parse()
                .ok()
                .filter(|width| [2, 3, 4, 8, 16].contains(width))?
        };
        SCALAR_TYPES
            .iter()
            .find(|(scalar_name, ..)| *scalar_name == base)
            .map(|&(_, class, bytes)| Self {
                scalar_type: ScalarType {
                    scalar_class: class,
                    size_bytes: bytes,
                },
                vector_width: width,
            })
    }

    /// The number of scalars in memory. A 3-component vector is padded to four.
    pub fn lane_count(self) -> usize {
        self.vector_width.next_power_of_two()
    }

    pub fn size_bytes(self) -> usize {
        self.lane_count() * self.scalar_type.size_bytes
    }
}

impl fmt::Display for ElementType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.vector_width == 1 {
            self.scalar_type.fmt(f)
        } else {
            write!(f, "{}{}", self.scalar_type, self.vector_width)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_type_round_trips_its_values() {
        for (name, class, _) in SCALAR_TYPES {
            let element = ElementType::parse(&format!("{name}3")).unwrap();
            let mut bytes = Vec::new();
            let value = if class == ScalarClass::Unsigned {
                200.0
            } else {
                -100.0
            };
            element.scalar_type.push_float(value, &mut bytes);
            assert_eq!(
                (
                    element.scalar_type.decode_float(&bytes),
                    element.size_bytes(),
                    element.to_string()
                ),
                (value, 4 * bytes.len(), format!("{name}3"))
            );
        }
        assert_eq!(
            ElementType::parse("unsigned char"),
            ElementType::parse("uchar")
        );
        assert_eq!(ElementType::parse("float32"), None);
    }
}
