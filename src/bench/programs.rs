//! Lists the programs that the benchmarks build for a device, without opening it. They can then be
//! compiled for a GPU that the machine lacks.

use super::{conv, filter, peak, transport};
use crate::opencl::Capabilities;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct BenchmarkProgram {
    /// Relative to `assets/kernels`.
    pub source_file: String,
    pub build_options: String,
}

/// One of the implementations that a benchmark's sweep times for `subject`.
pub struct VariantPrograms {
    pub subject: String,
    pub variant_name: String,
    pub programs: Vec<BenchmarkProgram>,
}

impl VariantPrograms {
    pub(super) fn new<'a>(
        subject: String,
        variant_name: &dyn std::fmt::Display,
        programs: impl IntoIterator<Item = (&'a str, String)>,
    ) -> Self {
        let programs = programs
            .into_iter()
            .map(|(source_file, build_options)| BenchmarkProgram {
                source_file: source_file.into(),
                build_options,
            });
        Self {
            subject,
            variant_name: variant_name.to_string(),
            programs: programs.collect(),
        }
    }
}

pub fn list_variant_programs(capabilities: &Capabilities) -> Vec<VariantPrograms> {
    let mut variants = conv::list_variant_programs(capabilities);
    variants.extend(transport::list_variant_programs(capabilities));
    variants.extend(peak::list_variant_programs(capabilities));
    variants.extend(filter::list_variant_programs(capabilities));
    variants
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::assets::ASSET_DIRECTORY;
    use crate::opencl::DeviceKind;

    #[test]
    fn lists_existing_sources_of_every_benchmark() {
        let variants = list_variant_programs(&Capabilities {
            kind: DeviceKind::Gpu,
            compute_unit_count: 60,
            max_work_group_size: 256,
            local_memory_bytes: 64 << 10,
            ..Capabilities::default()
        });
        let mut directories = BTreeSet::new();
        for program in variants.iter().flat_map(|variant| &variant.programs) {
            let path = format!("kernels/{}", program.source_file);
            assert!(ASSET_DIRECTORY.get_file(&path).is_some(), "{path}");
            directories.extend(program.source_file.split('/').next());
        }
        assert_eq!(
            Vec::from_iter(directories),
            ["conv", "filter", "peak", "transport"]
        );
    }
}
