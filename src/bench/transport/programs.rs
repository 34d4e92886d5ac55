//! The build options of the transport kernels.

use super::device::{GridLayout, TransportVariant};
use super::physics::PhysicsTables;
use super::{TransportOptions, list_suites, plan_tasks};
use crate::bench::programs::VariantPrograms;
use crate::opencl::Capabilities;

pub fn format_build_options(
    variant: &TransportVariant,
    layout: &GridLayout,
    tables: &PhysicsTables,
) -> String {
    format!(
        "{} {} {}",
        variant.format_build_options(),
        layout.format_build_options(),
        tables.format_build_options()
    )
}

/// The programs of the embedded suites.
pub fn list_variant_programs(capabilities: &Capabilities) -> Vec<VariantPrograms> {
    let tasks = list_suites().into_iter().flat_map(|suite_name| {
        let options = TransportOptions {
            suite_name: Some(suite_name),
            ..TransportOptions::default()
        };
        plan_tasks(&options).unwrap_or_default()
    });
    Vec::from_iter(tasks.map(|task| {
        let phantom = &task.phantom;
        let variant = TransportVariant::select_for_device(task.tracker, capabilities, 0);
        let tables = PhysicsTables::new(&phantom.materials, &phantom.source.list_energies_ev());
        let layout = GridLayout::new(phantom, &tables, task.tracker);
        let options = format_build_options(&variant, &layout, &tables);
        let source_path = variant.get_source_path();
        VariantPrograms::new(
            format!("transport {}", task.subject()),
            &variant,
            [(source_path.as_str(), options)],
        )
    }))
}
