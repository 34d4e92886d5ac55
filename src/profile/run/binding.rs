//! Creates the device objects of a program's arguments.

use super::ProfileCache;
use super::host_data::HostData;
use super::storage::{DeviceStorage, DeviceView};
use crate::opencl::{Arg, Context, Sampler};
use crate::outcome::Failure;
use crate::profile::plan::{ArgumentValue, MemoryObject, PlanArgument};
use crate::verify::{Perturbation, Perturber};

pub enum BoundArgument<'a> {
    Scalar(HostData),
    Local {
        byte_count: usize,
    },
    Sampler(Sampler),
    Memory(Box<DeviceBuffer<'a>>),
    View {
        parent_index: usize,
        view: DeviceView,
    },
    NullPointer,
}

pub struct DeviceBuffer<'a> {
    pub memory_object: MemoryObject,
    pub storage: DeviceStorage<'a>,
    pub initial_data: HostData,
    /// Whether a run may change it, so that the next would start from other data.
    pub needs_restore: bool,
    /// The destination of an output's next read.
    pub read_buffer: Vec<u8>,
}

/// `is_writable` has an entry for each of `args`.
pub fn bind_arguments<'a>(
    context: &'a Context,
    cache: &mut ProfileCache,
    args: &[PlanArgument],
    is_writable: &[bool],
) -> Result<Vec<BoundArgument<'a>>, Failure> {
    let mut arguments = Vec::new();
    for (index, PlanArgument { name, value }) in args.iter().enumerate() {
        arguments.push(match value {
            ArgumentValue::Scalar(data_type, bytes) => {
                BoundArgument::Scalar(HostData::new(name, data_type, bytes.clone()))
            }
            ArgumentValue::Local(data_type, count) => BoundArgument::Local {
                byte_count: count.saturating_mul(data_type.size_bytes()),
            },
            ArgumentValue::Sampler(sampling) => {
                BoundArgument::Sampler(context.create_sampler(*sampling)?)
            }
            ArgumentValue::MemoryObject(memory) => {
                let backs_image = args.iter().any(|argument| {
                    matches!(&argument.value, ArgumentValue::View(view)
                        if view.parent_index == index && view.image.is_some())
                });
                let storage =
                    DeviceStorage::new(context, &mut cache.buffer_pool, name, memory, backs_image)?;
                let bytes = cache.get_initial_data(memory)?;
                BoundArgument::Memory(Box::new(DeviceBuffer {
                    memory_object: memory.clone(),
                    storage,
                    initial_data: HostData::new(name, &memory.element_type, bytes),
                    needs_restore: is_writable[index]
                        && memory.fill_pattern.has_data()
                        && !memory.is_read_only,
                    read_buffer: Vec::new(),
                }))
            }
            // A view is bound below, since its parent may come later.
            ArgumentValue::View(_) | ArgumentValue::NullPointer => BoundArgument::NullPointer,
        });
    }
    for (index, PlanArgument { name, value }) in args.iter().enumerate() {
        if let ArgumentValue::View(view) = value
            && let BoundArgument::Memory(parent) = &arguments[view.parent_index]
        {
            arguments[index] = BoundArgument::View {
                parent_index: view.parent_index,
                view: parent
                    .storage
                    .create_view(name, view, &parent.memory_object)?,
            };
        }
    }
    Ok(arguments)
}

pub fn get_kernel_arg<'a>(
    arguments: &'a [BoundArgument],
    index: usize,
    perturbation: Option<Perturbation>,
) -> Arg<'a> {
    match &arguments[index] {
        BoundArgument::Scalar(value) => match perturbation {
            Some(perturbation) => {
                Arg::from_bytes(&value.apply_perturbation(perturbation, &mut Perturber::default()))
            }
            None => Arg::from_bytes(&value.bytes),
        },
        BoundArgument::Local { byte_count } => Arg::from_local_size(*byte_count),
        BoundArgument::Sampler(sampler) => sampler.as_arg(),
        BoundArgument::Memory(buffer) => buffer.storage.as_kernel_arg(0),
        BoundArgument::View { parent_index, view } => match (view, &arguments[*parent_index]) {
            (DeviceView::SubBuffer(buffer), _) => buffer.as_arg(),
            (DeviceView::Image { image, .. }, _) => image.as_arg(),
            (DeviceView::Parent { offset_bytes }, BoundArgument::Memory(parent)) => {
                parent.storage.as_kernel_arg(*offset_bytes)
            }
            (DeviceView::Parent { .. }, _) => Arg::create_null_pointer(),
        },
        BoundArgument::NullPointer => Arg::create_null_pointer(),
    }
}
