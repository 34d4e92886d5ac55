//! Partitions the memory that a launch's arguments refer to into disjoint regions.

use std::ops::Range;

use super::super::arguments::KernelArgument;
use super::super::call::{GET_MEMORY_INFO, HookedCall};
use super::super::objects::{BUFFER, IMAGE_1D_BUFFER, IMAGE_2D, MEMORY_TYPE};
use super::super::wire::{CaptureRefusal, ImageLayout, LaunchArgument, RegionBinding};

const MEMORY_OFFSET: usize = 0x1108;
const SVM_ATOMICS: usize = 1 << 11;

#[derive(Clone)]
pub enum RegionSource {
    Buffer { handle: usize, offset_bytes: usize },
    Image { handle: usize, layout: ImageLayout },
    Svm { address: usize },
}

pub struct MemoryRegion {
    pub source: RegionSource,
    pub size_bytes: usize,
    pub bindings: Vec<RegionBinding>,
}

impl MemoryRegion {
    pub fn first_argument_index(&self) -> u64 {
        self.bindings
            .first()
            .map_or(0, |binding| binding.argument_index)
    }
}

/// The memory of one argument.
struct ArgumentExtent {
    argument_index: u64,
    /// The object or SVM allocation that owns the storage.
    root: usize,
    /// Within `root`.
    byte_range: Range<usize>,
    /// The offset of the argument within `root`.
    offset_bytes: usize,
    source: RegionSource,
}

/// `descriptions` parallels `arguments`. The regions are in the order of their first arguments.
pub unsafe fn list_regions(
    call: &HookedCall,
    arguments: &[KernelArgument],
    descriptions: &[LaunchArgument],
) -> Result<Vec<MemoryRegion>, CaptureRefusal> {
    let mut extents = Vec::new();
    for (argument_index, pair) in (0..).zip(arguments.iter().zip(descriptions)) {
        extents.extend(unsafe { find_extent(call, argument_index, pair) }?);
    }
    extents.sort_by_key(|extent| (extent.root, extent.byte_range.start));
    let mut groups: Vec<Vec<ArgumentExtent>> = Vec::new();
    for extent in extents {
        let is_overlapping = |other: &ArgumentExtent| {
            other.root == extent.root && extent.byte_range.start < other.byte_range.end
        };
        match groups.last_mut() {
            Some(group) if group.iter().any(is_overlapping) => group.push(extent),
            _ => groups.push(vec![extent]),
        }
    }
    let merge = |group: &Vec<ArgumentExtent>| unsafe { merge_extents(call, group) };
    let mut regions = groups.iter().map(merge).collect::<Result<Vec<_>, _>>()?;
    regions.sort_by_key(MemoryRegion::first_argument_index);
    Ok(regions)
}

unsafe fn find_extent(
    call: &HookedCall,
    argument_index: u64,
    pair: (&KernelArgument, &LaunchArgument),
) -> Result<Option<ArgumentExtent>, CaptureRefusal> {
    match pair {
        (_, LaunchArgument::Unset) => Err(CaptureRefusal::UnsetArgument { argument_index }),
        (_, LaunchArgument::Pipe) => Err(CaptureRefusal::Pipe { argument_index }),
        (&KernelArgument::SvmPointer(pointer @ 1..), _) => {
            let found = call.process.lock_state().find_svm_allocation(pointer);
            let (address, allocation) =
                found.ok_or(CaptureRefusal::SystemPointer { argument_index })?;
            if allocation.svm_flags.unwrap_or(0) & SVM_ATOMICS != 0 {
                return Err(CaptureRefusal::SvmAtomics { argument_index });
            }
            // A kernel may index backwards from the pointer, so the whole allocation is captured.
            Ok(Some(ArgumentExtent {
                argument_index,
                root: address,
                byte_range: 0..allocation.size_bytes,
                offset_bytes: pointer - address,
                source: RegionSource::Svm { address },
            }))
        }
        (&KernelArgument::MemoryObject { handle, size_bytes }, description) => {
            let (root, offset_bytes) = unsafe { find_root(call, handle) };
            let source = match description {
                LaunchArgument::Image { layout } => RegionSource::Image {
                    handle,
                    layout: layout.clone(),
                },
                _ => RegionSource::Buffer {
                    handle,
                    offset_bytes: 0,
                },
            };
            Ok(Some(ArgumentExtent {
                argument_index,
                root,
                // Some drivers report no size for an image.
                byte_range: offset_bytes..offset_bytes + size_bytes.max(1),
                offset_bytes,
                source,
            }))
        }
        _ => Ok(None),
    }
}

/// Returns the object that owns the storage of `handle`, and the offset of `handle` within it.
unsafe fn find_root(call: &HookedCall, mut handle: usize) -> (usize, usize) {
    let mut offset_bytes = 0;
    loop {
        let allocation = call.process.lock_state().allocations.get(&handle).copied();
        let Some(parent @ 1..) = allocation.map(|allocation| allocation.parent_handle) else {
            return (handle, offset_bytes);
        };
        let table = call.next_table;
        let offset = unsafe { table.query_value(GET_MEMORY_INFO, &[handle, MEMORY_OFFSET]) };
        offset_bytes += offset.unwrap_or(0usize);
        handle = parent;
    }
}

/// `group` is not empty, and is sorted by start.
unsafe fn merge_extents(
    call: &HookedCall,
    group: &[ArgumentExtent],
) -> Result<MemoryRegion, CaptureRefusal> {
    let first = &group[0];
    let start = first.byte_range.start;
    let end = group.iter().map(|extent| extent.byte_range.end).max();
    let get_handle = |extent: &ArgumentExtent| match extent.source {
        RegionSource::Buffer { handle, .. } | RegionSource::Image { handle, .. } => handle,
        RegionSource::Svm { address } => address,
    };
    let source = if group
        .iter()
        .all(|extent| get_handle(extent) == get_handle(first))
    {
        first.source.clone()
    } else {
        let table = call.next_table;
        let root_type = unsafe { table.query_value(GET_MEMORY_INFO, &[first.root, MEMORY_TYPE]) };
        let is_buffer_view = |extent: &&ArgumentExtent| match &extent.source {
            RegionSource::Image { layout, .. } => {
                root_type == Some(BUFFER)
                    && [IMAGE_2D, IMAGE_1D_BUFFER].contains(&(layout.image_type as u32))
            }
            _ => true,
        };
        if let Some(image) = group.iter().find(|extent| !is_buffer_view(extent)) {
            return Err(CaptureRefusal::AliasedImage {
                argument_index: image.argument_index,
            });
        }
        RegionSource::Buffer {
            handle: first.root,
            offset_bytes: start,
        }
    };
    let size_bytes = match &source {
        RegionSource::Image { layout, .. } => {
            (layout.sizes.iter().product::<u64>() * layout.pixel_bytes) as usize
        }
        _ => end.unwrap_or(start) - start,
    };
    let mut bindings: Vec<_> = group
        .iter()
        .map(|extent| RegionBinding {
            argument_index: extent.argument_index,
            offset_bytes: (extent.offset_bytes - start) as u64,
        })
        .collect();
    bindings.sort();
    Ok(MemoryRegion {
        source,
        size_bytes,
        bindings,
    })
}
