//! What a worker keeps between jobs: its devices, their OpenCL contexts, and features' caches.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::collections::hash_map::Entry;

use crate::opencl::{self, Context, Device, Platform};
use crate::outcome::Failure;

/// Holds at most one value of each type.
#[derive(Default)]
pub struct StateMap(HashMap<TypeId, Box<dyn Any>>);

impl StateMap {
    pub fn get_or_default<T: Default + 'static>(&mut self) -> &mut T {
        let value = self
            .0
            .entry(TypeId::of::<T>())
            .or_insert_with(|| Box::new(T::default()));
        value
            .downcast_mut()
            .unwrap_or_else(|| unreachable!("values are keyed by their type"))
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct ContextKey {
    device_index: usize,
    compute_unit_count: Option<usize>,
}

#[derive(Default)]
pub struct WorkerContext {
    /// State that belongs to no device.
    pub state: StateMap,
    platforms: Option<Vec<Platform>>,
    /// Listed once, as some drivers also list the sub-devices that exist.
    devices: Vec<Device>,
    contexts: HashMap<ContextKey, (Context, StateMap)>,
}

impl WorkerContext {
    pub fn list_platforms(&mut self) -> opencl::Result<Vec<Platform>> {
        if self.platforms.is_none() {
            self.platforms = Some(opencl::list_platforms()?);
        }
        Ok(self.platforms.clone().unwrap_or_default())
    }

    /// `index` counts through the devices of all the driver's platforms.
    pub fn get_device(&mut self, index: usize) -> Result<Device, Failure> {
        if self.devices.is_empty() {
            let platforms = self.list_platforms()?.into_iter();
            self.devices = platforms
                .flat_map(|platform| platform.list_devices().unwrap_or_default())
                .collect();
        }
        self.devices.get(index).copied().ok_or_else(|| {
            Failure::failed(format!(
                "device index {index} is out of range: the driver lists {}",
                crate::text::format_count(self.devices.len(), "device")
            ))
        })
    }

    /// Returns the device's context, and the state that is kept with it.
    pub fn open_device(
        &mut self,
        device_index: usize,
    ) -> Result<(&Context, &mut StateMap), Failure> {
        self.open_sub_device(device_index, None)
    }

    /// Like [`Self::open_device`], on a sub-device if `compute_units` is fewer than the device has.
    pub fn open_sub_device(
        &mut self,
        device_index: usize,
        compute_units: Option<usize>,
    ) -> Result<(&Context, &mut StateMap), Failure> {
        let parent = self.get_device(device_index)?;
        let (context, state) = match self.contexts.entry(ContextKey {
            device_index,
            compute_unit_count: compute_units,
        }) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let device = match compute_units {
                    Some(count) if count < parent.query_capabilities().compute_unit_count => {
                        parent.create_sub_device(count)?
                    }
                    _ => parent,
                };
                entry.insert((Context::new(device)?, StateMap::default()))
            }
        };
        Ok((context, state))
    }
}
