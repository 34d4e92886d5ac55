//! One argument's bytes on the host, and the typed buffers that verification compares.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::rc::Rc;

use crate::data_type::{DataType, join_field_path};
use crate::verify::{HostBuffer, Perturbation, Perturber};

pub struct HostData {
    pub name: String,
    pub data_type: DataType,
    /// In the device's layout.
    pub bytes: Rc<Vec<u8>>,
    field_buffers: OnceCell<Vec<HostBuffer>>,
}

impl HostData {
    pub fn new(name: &str, data_type: &DataType, bytes: impl Into<Rc<Vec<u8>>>) -> Self {
        Self {
            name: name.into(),
            data_type: data_type.clone(),
            bytes: bytes.into(),
            field_buffers: OnceCell::new(),
        }
    }

    /// A struct has one buffer for each leaf field, without the padding. Any other type has one
    /// buffer, which shares the bytes.
    pub fn field_buffers(&self) -> &[HostBuffer] {
        self.field_buffers.get_or_init(|| {
            let leaves = self.data_type.list_leaf_fields().into_iter();
            let buffers = leaves.map(|leaf| HostBuffer {
                name: join_field_path(&self.name, &leaf.field_path),
                element_type: leaf.element_type,
                bytes: match leaf.field_path.is_empty() {
                    true => self.bytes.clone(),
                    false => leaf.gather_values(&self.bytes).into(),
                },
                field: (!leaf.field_path.is_empty()).then(|| leaf.into()),
            });
            buffers.collect()
        })
    }

    pub fn apply_perturbation<'a>(
        &self,
        perturbation: Perturbation,
        perturber: &'a mut Perturber,
    ) -> Cow<'a, [u8]> {
        if let [buffer @ HostBuffer { field: None, .. }] = self.field_buffers() {
            return perturber.apply_perturbation(perturbation, buffer).into();
        }
        let mut bytes = self.bytes.to_vec();
        for buffer in self.field_buffers() {
            if let Some(leaf) = &buffer.field {
                leaf.scatter_values(
                    perturber.apply_perturbation(perturbation, buffer),
                    &mut bytes,
                );
            }
        }
        bytes.into()
    }
}
