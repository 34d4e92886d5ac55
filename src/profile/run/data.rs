//! The initial contents of each buffer, and buffers that one job saves for another.

use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::{fs, io};

use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

use crate::data_type::DataType;
use crate::element::ElementType;
use crate::outcome::Failure;
use crate::profile::npy::write_array;
use crate::profile::plan::{ArrayFile, FillPattern, KernelSequence, MemoryObject};
use crate::verify::{HostBuffer, POISON_BYTE};

/// Returns the bytes in the device's layout.
pub fn generate_initial_data(memory: &MemoryObject) -> Result<Rc<Vec<u8>>, Failure> {
    let data_type = &memory.element_type;
    Ok(Rc::new(match &memory.fill_pattern {
        FillPattern::Poison => vec![POISON_BYTE; memory.size_bytes()],
        FillPattern::Saved(path) => fs::read(path)?,
        FillPattern::File(array) => read_array(array, data_type)?,
        FillPattern::Fields(fills) => {
            let mut bytes = vec![0; memory.size_bytes()];
            for (leaf, fill) in data_type.list_leaf_fields().iter().zip(fills) {
                let count = memory.element_count * leaf.list_offsets().len();
                leaf.scatter_values(&generate_values(fill, leaf.element_type, count), &mut bytes);
            }
            bytes
        }
        fill => {
            let element = data_type.to_element_or_byte();
            generate_values(fill, element, memory.element_count)
        }
    }))
}

/// Empty for a fill that computes no values.
fn generate_values(fill: &FillPattern, element: ElementType, element_count: usize) -> Vec<u8> {
    let scalar = element.scalar_type;
    let scalar_count = element_count * element.lane_count();
    let size_bytes = scalar_count * scalar.size_bytes;
    let mut bytes = Vec::with_capacity(size_bytes);
    match *fill {
        FillPattern::Ramp => {
            for index in 0..scalar_count {
                scalar.push_integer(index as i128, &mut bytes);
            }
        }
        FillPattern::Constant(value) => {
            scalar.push_float(value, &mut bytes);
            bytes = bytes.repeat(scalar_count);
        }
        FillPattern::Indices { limit, seed } => {
            let mut rng = SmallRng::seed_from_u64(seed);
            let mut indices = Vec::from_iter(0..limit);
            for start in (0..scalar_count).step_by(limit) {
                indices.shuffle(&mut rng);
                for index in indices.iter().take(scalar_count - start) {
                    scalar.push_integer(*index as i128, &mut bytes);
                }
            }
        }
        FillPattern::Random { low, high, seed } => {
            let mut rng = SmallRng::seed_from_u64(seed);
            let scale = |fraction: f64| low + (high - low) * fraction;
            if !scalar.is_float() {
                for _ in 0..scalar_count {
                    scalar.push_integer(rng.random_range(low as i128..=high as i128), &mut bytes);
                }
            } else if scalar.size_bytes == size_of::<f32>() {
                // Every worker of a search or a check generates the inputs, which are mostly
                // floats.
                bytes.resize(size_bytes, 0);
                for value in bytes.as_chunks_mut().0 {
                    *value = (scale(rng.random()) as f32).to_le_bytes();
                }
            } else {
                for _ in 0..scalar_count {
                    scalar.push_float(scale(rng.random()), &mut bytes);
                }
            }
        }
        FillPattern::Poison
        | FillPattern::Uninitialized
        | FillPattern::Saved(_)
        | FillPattern::File(_)
        | FillPattern::Fields(_) => {}
    }
    bytes
}

/// Reads an array in its device layout, in which a 3-component vector is padded.
pub fn read_array(array: &ArrayFile, data_type: &DataType) -> Result<Vec<u8>, Failure> {
    array
        .read_elements(data_type)
        .map_err(|error| Failure::failed(format!("{}: {error}", array.path.display())))
}

/// An argument's name can be any text, so the file is named by its hash.
pub fn get_saved_path(directory: &Path, buffer_name: &str) -> PathBuf {
    directory.join(format!(
        "{:016x}",
        xxhash_rust::xxh3::xxh3_64(buffer_name.as_bytes())
    ))
}

pub fn save_buffers(directory: &Path, buffers: &[HostBuffer]) -> io::Result<()> {
    let save = || {
        fs::create_dir_all(directory)?;
        buffers.iter().try_for_each(|buffer| {
            fs::write(get_saved_path(directory, &buffer.name), &*buffer.bytes)
        })
    };
    save().map_err(|error| {
        io::Error::other(format!(
            "cannot save buffers in {}: {error}",
            directory.display()
        ))
    })
}

/// Writes one .npy file for each output of `program`. A struct's padding is zero.
pub fn save_output_arrays(
    directory: &Path,
    program: &KernelSequence,
    outputs: &[HostBuffer],
) -> io::Result<()> {
    for (name, memory) in program.iter_outputs() {
        let mut bytes = Rc::new(Vec::new());
        for output in outputs
            .iter()
            .filter(|output| output.argument_name() == name)
        {
            if let Some(leaf) = &output.field {
                let bytes = Rc::make_mut(&mut bytes);
                bytes.resize(memory.size_bytes(), 0);
                leaf.scatter_values(&output.bytes, bytes);
            } else {
                bytes = output.bytes.clone();
            }
        }
        let path = get_saved_path(directory, name);
        write_array(
            &path,
            &memory.element_type,
            &memory.get_array_shape(),
            &bytes,
        )?;
    }
    Ok(())
}

/// The saved buffers with the names and types of `templates`.
pub fn load_buffers(directory: &Path, templates: &[HostBuffer]) -> io::Result<Vec<HostBuffer>> {
    let load = |template: &HostBuffer| {
        Ok(template.with_bytes(fs::read(get_saved_path(directory, &template.name))?))
    };
    templates.iter().map(load).collect()
}
