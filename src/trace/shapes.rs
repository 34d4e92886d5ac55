//! The launches of one kernel, grouped by their geometry and the sizes of their memory arguments.

use indexmap::IndexMap;

use super::wire::{
    LaunchArgument, LaunchGeometry, MAX_SHAPES_PER_KERNEL, MAX_VALUE_COUNT, ParameterInfo,
};
use crate::element::{ElementType, ScalarClass, ScalarType};

/// A larger 32-bit pattern of an unknown type is more likely a float than an integer.
const MAX_PLAUSIBLE_INTEGER: u32 = 1 << 28;
const NUMERIC_NAME_PARTS: [&str; 7] = ["real", "double", "float", "int", "long", "size", "index"];

/// A geometry, and arguments whose values are zeroed.
type ShapeKey = (LaunchGeometry, Vec<LaunchArgument>);

#[derive(Clone, Debug, Default)]
pub struct LaunchShapes(IndexMap<ShapeKey, LaunchShape>);

#[derive(Clone, Debug, Default)]
pub struct LaunchShape {
    pub geometry: LaunchGeometry,
    pub arguments: Vec<ShapeArgument>,
    pub launch_count: u64,
    /// On the device's clock, without the series' correction.
    pub total_seconds: f64,
}

#[derive(Clone, Debug)]
pub struct ShapeArgument {
    pub parameter: ParameterInfo,
    /// As of the shape's first launch.
    pub argument: LaunchArgument,
    /// The first distinct values of a by-value argument.
    pub values: Vec<Vec<u8>>,
    pub has_more_values: bool,
}

impl LaunchShapes {
    /// Returns the shape's index, or `None` past the limit. `parameters` may be empty.
    pub fn register_shape(
        &mut self,
        geometry: LaunchGeometry,
        arguments: Vec<LaunchArgument>,
        parameters: Vec<ParameterInfo>,
    ) -> Option<usize> {
        let erase_value = |argument: &LaunchArgument| match argument {
            LaunchArgument::Value { bytes } => LaunchArgument::Value {
                bytes: vec![0; bytes.len()],
            },
            other => other.clone(),
        };
        let key = (
            geometry.clone(),
            arguments.iter().map(erase_value).collect(),
        );
        if self.0.len() >= MAX_SHAPES_PER_KERNEL && !self.0.contains_key(&key) {
            return None;
        }
        let entry = self.0.entry(key);
        let shape_index = entry.index();
        let mut parameters = parameters.into_iter();
        let create_argument = |argument: &LaunchArgument| ShapeArgument {
            parameter: parameters.next().unwrap_or_default(),
            argument: argument.clone(),
            values: Vec::new(),
            has_more_values: false,
        };
        let shape = entry.or_insert_with(|| LaunchShape {
            geometry,
            arguments: arguments.iter().map(create_argument).collect(),
            ..LaunchShape::default()
        });
        for (stored, argument) in shape.arguments.iter_mut().zip(arguments) {
            if let LaunchArgument::Value { bytes } = argument {
                stored.add_value(bytes);
            }
        }
        Some(shape_index)
    }

    pub fn get(&self, shape_index: usize) -> Option<&LaunchShape> {
        Some(self.0.get_index(shape_index)?.1)
    }

    pub fn get_mut(&mut self, shape_index: usize) -> Option<&mut LaunchShape> {
        Some(self.0.get_index_mut(shape_index)?.1)
    }

    /// The shapes that were launched, by descending time and then by descending count.
    pub fn list_shapes(&self) -> Vec<&LaunchShape> {
        let mut shapes: Vec<_> = self
            .0
            .values()
            .filter(|shape| shape.launch_count > 0)
            .collect();
        shapes.sort_by(|a, b| {
            let by_time = b.total_seconds.total_cmp(&a.total_seconds);
            by_time.then(b.launch_count.cmp(&a.launch_count))
        });
        shapes
    }
}

impl ShapeArgument {
    pub fn add_value(&mut self, bytes: Vec<u8>) {
        if self.values.contains(&bytes) {
            return;
        }
        if self.values.len() < MAX_VALUE_COUNT {
            self.values.push(bytes);
        } else {
            self.has_more_values = true;
        }
    }

    /// The declared type of a value, if it is a built-in one. A typedef of 4 or 8 bytes gets the
    /// type that fits its values.
    pub fn infer_element_type(&self) -> Option<ElementType> {
        let size_bytes = self.values.first()?.len();
        if let Some(element) = ElementType::parse(&self.parameter.type_name) {
            return (element.size_bytes() == size_bytes).then_some(element);
        }
        // Eight bytes are as likely a struct or a vector, unless the name suggests a number.
        let type_name = self.parameter.type_name.to_lowercase();
        let is_number = NUMERIC_NAME_PARTS
            .iter()
            .any(|part| type_name.contains(part));
        if !(size_bytes == 4 || size_bytes == 8 && is_number) || type_name.starts_with("struct") {
            return None;
        }
        let is_integer = |bytes: &Vec<u8>| {
            let high_word = bytes
                .last_chunk()
                .map_or(0, |word| i32::from_le_bytes(*word));
            high_word.unsigned_abs() < MAX_PLAUSIBLE_INTEGER
        };
        let scalar_class = if self.values.iter().all(is_integer) {
            ScalarClass::Signed
        } else {
            ScalarClass::Float
        };
        Some(ElementType {
            scalar_type: ScalarType {
                scalar_class,
                size_bytes,
            },
            vector_width: 1,
        })
    }

    /// Each value's components as text, or its bytes in hexadecimal if its type is unknown.
    pub fn format_values(&self) -> Vec<Vec<String>> {
        let element = self.infer_element_type();
        let format_components = |bytes: &Vec<u8>| match element {
            Some(ElementType {
                scalar_type: scalar,
                vector_width,
            }) => {
                let components = bytes.chunks_exact(scalar.size_bytes).take(vector_width);
                components.map(|bytes| scalar.format_value(bytes)).collect()
            }
            None => {
                let digits: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
                vec![format!("<{digits}>")]
            }
        };
        self.values.iter().map(format_components).collect()
    }

    pub fn kind_name(&self) -> &'static str {
        match self.argument {
            LaunchArgument::Unset => "unknown",
            LaunchArgument::Value { ref bytes }
                if self.parameter.type_name.ends_with('*')
                    && bytes.iter().all(|byte| *byte == 0) =>
            {
                "null"
            }
            LaunchArgument::Value { .. } => "value",
            LaunchArgument::NoValue { size_bytes }
                if self.parameter.is_local || size_bytes != size_of::<usize>() as u64 =>
            {
                "local"
            }
            LaunchArgument::NoValue { .. } => "null",
            LaunchArgument::Buffer { .. } => "buffer",
            LaunchArgument::Image { .. } => "image",
            LaunchArgument::Svm { .. } | LaunchArgument::SystemPointer => "svm",
            LaunchArgument::Sampler { .. } => "sampler",
            LaunchArgument::Pipe => "pipe",
        }
    }

    /// The size of the memory that the argument refers to.
    pub fn get_memory_bytes(&self) -> Option<u64> {
        match &self.argument {
            LaunchArgument::NoValue { size_bytes } if self.kind_name() == "local" => {
                Some(*size_bytes)
            }
            LaunchArgument::Buffer { size_bytes } | LaunchArgument::Svm { size_bytes, .. } => {
                Some(*size_bytes)
            }
            LaunchArgument::Image { layout } => {
                Some(multiply_sizes(&layout.sizes).saturating_mul(layout.pixel_bytes))
            }
            _ => None,
        }
    }
}

/// Saturates, because the traced program can corrupt the sizes.
pub fn multiply_sizes(sizes: &[u64]) -> u64 {
    sizes
        .iter()
        .fold(1, |product, size| product.saturating_mul(*size))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn merges_launches_that_differ_only_in_values() {
        let mut shapes = LaunchShapes::default();
        for step in 0..6i32 {
            let values = [step.to_le_bytes(), 2.5f32.to_le_bytes()];
            let arguments = values.map(|bytes| LaunchArgument::Value {
                bytes: bytes.into(),
            });
            let index = shapes.register_shape(Default::default(), arguments.into(), Vec::new());
            assert_eq!(index, Some(0));
        }
        let [step, factor] = &shapes.get(0).unwrap().arguments[..] else {
            panic!("expected two arguments");
        };
        assert_eq!(step.format_values().concat(), ["0", "1", "2", "3"]);
        assert_eq!(factor.format_values().concat(), ["2.5"]);
        assert_eq!(
            [step.has_more_values, factor.has_more_values],
            [true, false]
        );
    }
}
