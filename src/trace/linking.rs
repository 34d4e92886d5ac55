//! Reconstructs a program that was compiled in units and linked.

use std::ops::Range;

use super::wire::BuildStep;
use super::{SavedSource, TracedBuild, TracedSourceError};

/// The options that only describe an intermediate library.
const LIBRARY_FLAGS: [&str; 2] = ["-create-library", "-enable-link-options"];

/// What a [`SavedSource`] was linked with.
#[derive(Clone, Debug, PartialEq)]
pub struct SavedLinkage {
    /// The other units, which have no linkage themselves.
    pub compilation_units: Vec<SavedSource>,
    pub link_flags: Vec<String>,
}

impl SavedSource {
    fn without_linkage(&self) -> Self {
        Self {
            linkage: None,
            ..self.clone()
        }
    }
}

/// Gives a link and each of its compile steps the whole program as their source, because one unit
/// alone has unresolved functions. The ranges index `builds`, and are empty for an unknown input.
pub fn attach_linkage(builds: &mut [TracedBuild], link: Range<usize>, inputs: &[Range<usize>]) {
    let Some(link_build) = builds[link.clone()].first() else {
        return;
    };
    let flags: Vec<String> = link_build
        .build_options
        .split_whitespace()
        .filter(|flag| !LIBRARY_FLAGS.contains(flag))
        .map(Into::into)
        .collect();
    let mut units = Vec::new();
    let mut unit_indices = Vec::new();
    for input in inputs {
        let input_build = builds[input.clone()].first();
        let source = input_build.map_or(Err(TracedSourceError::NotRecorded), |build| {
            build.saved_source.clone()
        });
        let source = match source {
            Ok(source) => source,
            Err(error) => {
                return builds[link]
                    .iter_mut()
                    .for_each(|build| build.saved_source = Err(error.clone()));
            }
        };
        unit_indices.push(units.len());
        units.push(source.without_linkage());
        if input_build.is_some_and(|build| build.build_step == BuildStep::Link) {
            units.extend(
                source
                    .linkage
                    .into_iter()
                    .flat_map(|library| library.compilation_units),
            );
        }
    }
    let create_program = |main_index: usize| {
        let mut units = units.clone();
        let main_unit = units.remove(main_index);
        let flags = flags.clone();
        SavedSource {
            linkage: Some(SavedLinkage {
                compilation_units: units,
                link_flags: flags,
            }),
            ..main_unit
        }
    };
    let mut main_input = None;
    for (input, unit_index) in inputs.iter().zip(unit_indices) {
        for build in &mut builds[input.clone()] {
            let has_kernel = build.title != build.origin_name();
            if main_input
                .as_ref()
                .is_none_or(|(_, title): &(_, Option<_>)| title.is_none())
            {
                main_input = Some((unit_index, has_kernel.then(|| build.title.clone())));
            }
            if build.build_step == BuildStep::Compile {
                build.saved_source = Ok(create_program(unit_index));
            }
        }
    }
    if let Some((unit_index, title)) = main_input {
        for build in &mut builds[link] {
            build.saved_source = Ok(create_program(unit_index));
            build.title = title.clone().unwrap_or(build.title.clone());
        }
    }
}
