//! Reports writes to guard regions, and explains wrong outputs that depend on a guard's contents.

use super::ProfileRunner;
use super::instance::ProgramInstance;
use super::storage::GuardSide;
use crate::outcome::Failure;
use crate::verify::{POISON_BYTE, hash_buffers};

/// One guard region: the index of its buffer among the program's buffers, and its side.
type GuardRegion = (usize, GuardSide);

impl ProfileRunner<'_, '_> {
    pub(super) fn check_guards(&mut self, instance: &mut ProgramInstance) -> Result<(), Failure> {
        let message = self.run_untimed(|| {
            for buffer in instance.buffers_mut() {
                if let Some(offset) = buffer.storage.find_guard_write()? {
                    let name = &buffer.initial_data.name;
                    let count = buffer.memory_object.element_count;
                    let index =
                        offset.div_euclid(buffer.memory_object.element_type.size_bytes() as isize);
                    return Ok(Some(format!(
                        "a kernel wrote {name}[{index}], outside the {count} elements of {name}"
                    )));
                }
            }
            Ok(None)
        })?;
        let Some(message) = message else {
            return Ok(());
        };
        self.is_memory_corrupted = true;
        Err(Failure::wrong(message))
    }

    /// Must follow a run from the initial data.
    pub(super) fn check_read_only_buffers(
        &mut self,
        instance: &mut ProgramInstance,
    ) -> Result<(), Failure> {
        if !instance
            .buffers_mut()
            .any(|buffer| buffer.memory_object.is_read_only)
        {
            return Ok(());
        }
        self.run_untimed(|| {
            for buffer in instance
                .buffers_mut()
                .filter(|buffer| buffer.memory_object.is_read_only)
            {
                if let Some(offset) = buffer.storage.find_difference(&buffer.initial_data.bytes)? {
                    let name = &buffer.initial_data.name;
                    let index = offset / buffer.memory_object.element_type.size_bytes();
                    let message =
                        format!("a kernel wrote {name}[{index}], but {name} is read-only");
                    return Err(Failure::wrong(message));
                }
            }
            Ok(())
        })
    }

    /// Names a guard region that the outputs depend on. `output_hash` is of a run with the usual
    /// guards. A NaN's payload cannot identify the guard, since GPUs replace it.
    pub(super) fn find_guard_read(
        &mut self,
        instance: &mut ProgramInstance,
        output_hash: u64,
    ) -> Result<Option<String>, Failure> {
        let names: Vec<String> = instance
            .program
            .iter_memory_objects()
            .map(|(name, _)| name.into())
            .collect();
        let guards: Vec<GuardRegion> = (0..names.len())
            .flat_map(|index| [(index, GuardSide::After), (index, GuardSide::Before)])
            .collect();
        let mut run = |zeroed_guards: &[GuardRegion]| {
            self.run_untimed(|| hash_outputs_with_zeroed_guards(instance, zeroed_guards))
        };
        // The repeated runs distinguish a dependency from a data race.
        if run(&guards)? == output_hash || run(&[])? != output_hash {
            return Ok(None);
        }
        for guard in guards {
            let hash = run(&[guard])?;
            if hash != output_hash && run(&[guard])? == hash {
                return Ok(Some(format!(
                    "a kernel reads out of bounds, {} of {}",
                    guard.1, names[guard.0]
                )));
            }
        }
        Ok(None)
    }
}

fn hash_outputs_with_zeroed_guards(
    instance: &mut ProgramInstance,
    zeroed_guards: &[GuardRegion],
) -> Result<u64, Failure> {
    let fill_guards = |instance: &mut ProgramInstance, is_zeroed| -> Result<(), Failure> {
        for (index, buffer) in instance.buffers_mut().enumerate() {
            for (_, side) in zeroed_guards.iter().filter(|guard| guard.0 == index) {
                buffer.storage.fill_guard(*side, is_zeroed)?;
            }
        }
        Ok(())
    };
    fill_guards(instance, true)?;
    instance.run_from_start(POISON_BYTE)?;
    fill_guards(instance, false)?;
    Ok(hash_buffers(&instance.read_outputs()?))
}
