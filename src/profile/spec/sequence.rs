//! The kernels that a spec or its `expect` runs, with their sizes and arguments.

use std::collections::HashSet;
use std::sync::Arc;

use super::argument_keys::Arg;
use super::arguments::{
    ArgumentTemplate, find_argument_index, find_index_limit, resolve_arguments,
};
use super::context::{BLANK_VALUE_ERROR, SpecContext};
use super::file::{Expect, NameOrArg, SpecFile};
use super::macros::SourceNames;
use super::repetition::Repetition;
use super::steps::{StepTemplate, WorkSizeKeys, parse_steps};
use super::{Configuration, ParameterSpace};
use crate::build::Source;
use crate::build::lexer::list_identifiers;
use crate::profile::plan::KernelSequence;
use crate::yaml::{ValidationError, ensure_valid};

pub struct SequenceTemplate {
    pub source: Source,
    source_names: SourceNames,
    args: Vec<ArgumentTemplate>,
    steps: Vec<StepTemplate>,
    repetition: Repetition,
    /// Bounds `fill: indices`. It is the same for every configuration, and for the reference.
    pub index_limit: usize,
}

/// An argument's keys, with their key path.
type ArgumentEntry<'a> = (&'a Arg, String);

/// Lists the spec's `args`, then its `buffers`.
fn list_entries(file: &SpecFile) -> Vec<ArgumentEntry<'_>> {
    let lists = [("args", &file.args), ("buffers", &file.buffers)];
    let entries = lists.into_iter().flat_map(|(key, args)| {
        let indexed_args = args.iter().enumerate();
        indexed_args.map(move |(index, arg)| (arg, format!("{key}/{index}")))
    });
    entries.collect()
}

fn list_names<'a>(entries: &[ArgumentEntry<'a>]) -> Vec<&'a str> {
    entries.iter().map(|(arg, _)| arg.name.as_str()).collect()
}

fn parse_arguments(
    entries: &[ArgumentEntry],
    context: &mut SpecContext,
) -> Result<Vec<ArgumentTemplate>, ValidationError> {
    let names = list_names(entries);
    let parse =
        |(arg, key_path): &ArgumentEntry| ArgumentTemplate::new(arg, &names, key_path, context);
    entries.iter().map(parse).collect()
}

/// Returns the reference's arguments, followed by the buffers that they may depend on.
fn list_reference_entries<'a>(
    file: &'a SpecFile,
    expect: &'a Expect,
) -> Result<Vec<ArgumentEntry<'a>>, ValidationError> {
    let spec_entries = list_entries(file);
    let Some(args) = &expect.args else {
        return Ok(spec_entries);
    };
    let spec_names = list_names(&spec_entries);
    let mut entries = Vec::new();
    for (index, entry) in args.iter().enumerate() {
        let key_path = format!("expect/args/{index}");
        entries.push(match entry {
            NameOrArg::Arg(arg) => (&**arg, key_path),
            NameOrArg::Name(name) => {
                spec_entries[find_argument_index(name, &spec_names, &key_path)?].clone()
            }
        });
    }
    for (index, entry) in spec_entries.into_iter().enumerate() {
        let name = &entry.0.name;
        let is_parent = entries
            .iter()
            .any(|(arg, _)| arg.parent_name.as_ref() == Some(name));
        if (is_parent || index >= file.args.len()) && !list_names(&entries).contains(&name.as_str())
        {
            entries.push(entry);
        }
    }
    Ok(entries)
}

impl SequenceTemplate {
    pub fn from_spec(
        file: &SpecFile,
        source: Source,
        context: &mut SpecContext,
    ) -> Result<Self, ValidationError> {
        let entries = list_entries(file);
        let names = list_names(&entries);
        for (index, (arg, key_path)) in entries.iter().enumerate() {
            ensure_valid(
                !names[..index].contains(&names[index]),
                &format!("{key_path}/name"),
                format!("duplicate argument name `{}`", arg.name),
            )?;
        }
        let args = parse_arguments(&entries, context)?;
        let steps = if file.steps.is_empty() {
            vec![parse_single_step(file, context)?]
        } else {
            let sizes = [&file.global_size, &file.local_size, &file.global_offset];
            ensure_valid(
                file.kernel_name.is_none() && sizes.iter().all(|size| size.is_none()),
                "steps",
                "`steps` cannot be combined with a top-level `kernel`, `global`, `local` \
                 or `offset`",
            )?;
            parse_steps(&file.steps, &names, file.args.len(), "steps", context)?
        };
        Ok(Self {
            source_names: SourceNames::new(&source),
            source,
            args,
            steps,
            index_limit: 1,
            repetition: Repetition::new(
                &file.repeat_count,
                &file.swapped_names,
                &names,
                "",
                context,
            )?,
        })
    }

    pub fn from_expect(
        file: &SpecFile,
        expect: &Expect,
        source: Source,
        context: &mut SpecContext,
    ) -> Result<Self, ValidationError> {
        let entries = list_reference_entries(file, expect)?;
        let names = list_names(&entries);
        let args = parse_arguments(&entries, context)?;
        let arg_count = expect.args.as_ref().map_or(file.args.len(), Vec::len);
        let steps = if expect.steps.is_empty() {
            vec![parse_reference_step(file, expect, arg_count, context)?]
        } else {
            let sizes = [
                &expect.global_size,
                &expect.local_size,
                &expect.global_offset,
            ];
            ensure_valid(
                expect.kernel_name.is_none() && sizes.iter().all(|size| size.is_none()),
                "expect/steps",
                "`steps` cannot be combined with `kernel`, `global`, `local` or `offset`",
            )?;
            parse_steps(&expect.steps, &names, arg_count, "expect/steps", context)?
        };
        let (count, swaps, key_prefix) = match (&expect.repeat_count, &expect.swapped_names) {
            (None, None) => (&file.repeat_count, &file.swapped_names, ""),
            (count, swaps) => (count, swaps, "expect/"),
        };
        Ok(Self {
            source_names: SourceNames::new(&source),
            source,
            args,
            steps,
            index_limit: 1,
            repetition: Repetition::new(count, swaps, &names, key_prefix, context)?,
        })
    }

    pub fn output_names(&self) -> impl Iterator<Item = &str> {
        self.args
            .iter()
            .filter(|arg| arg.is_output)
            .map(|arg| arg.name.as_str())
    }

    pub fn is_local_size_adjustable(&self, space: &ParameterSpace) -> bool {
        let [step] = &self.steps[..] else {
            return false;
        };
        let mut local_sizes = step.local_size.iter().flatten();
        local_sizes.all(|size| space.find_dependencies(size).is_empty())
    }

    pub fn has_parameterized_local_size(&self, space: &ParameterSpace, kernel_name: &str) -> bool {
        (self.steps.iter())
            .filter(|step| step.kernel_name == kernel_name)
            .flat_map(|step| step.local_size.iter().flatten())
            .any(|size| !space.find_dependencies(size).is_empty())
    }

    /// Lists the parameters and defines as `NAME=VALUE`, except numeric ones that collide with an
    /// identifier of the source. Those could not compile, so they serve only the expressions.
    pub fn list_defines(&self, space: &ParameterSpace, combination: &[usize]) -> Vec<String> {
        let is_collision = |(name, value): (&str, &str)| {
            self.source_names.is_declared(name) && value.parse::<f64>().is_ok()
        };
        let mut defines = space.list_defines(combination);
        defines.retain(|define| !define.split_once('=').is_some_and(is_collision));
        defines
    }

    /// Omits defines that the source never uses, so that changing them needs no rebuild.
    pub fn create_source(&self, space: &ParameterSpace, combination: &[usize]) -> Arc<Source> {
        let defines = self.list_defines(space, combination);
        let names_in_values: HashSet<&str> = defines
            .iter()
            .filter_map(|define| define.split_once('='))
            .flat_map(|(_, value)| list_identifiers(value))
            .collect();
        let is_used =
            |name: &str| self.source_names.may_use_name(name) || names_in_values.contains(name);
        let mut source = self.source.clone();
        source.override_macros(&Vec::from_iter(
            defines
                .iter()
                .filter(|define| define.split('=').next().is_some_and(is_used))
                .cloned(),
        ));
        Arc::new(source)
    }

    /// Returns the bound of `fill: indices`, from the buffers' sizes under `combination`.
    pub fn find_index_limit(&self, space: &ParameterSpace, combination: &[usize]) -> usize {
        let scope = space.evaluate_scope(combination);
        let args = scope.and_then(|scope| resolve_arguments(&self.args, &scope, 1));
        args.map_or(1, |args| find_index_limit(&args))
    }

    pub fn resolve_program(
        &self,
        space: &ParameterSpace,
        configuration: &Configuration,
    ) -> Result<KernelSequence, ValidationError> {
        let scope = space.evaluate_scope(&configuration.combination)?;
        let args = resolve_arguments(&self.args, &scope, self.index_limit)?;
        let mut steps = Vec::new();
        for step in &self.steps {
            let launch = step.resolve_step(&scope, configuration.local_size.as_ref())?;
            step.repetition
                .unroll_steps(vec![launch], &args, &scope, &mut steps)?;
        }
        let mut launches = Vec::new();
        self.repetition
            .unroll_steps(steps, &args, &scope, &mut launches)?;
        Ok(KernelSequence {
            source: self.create_source(space, &configuration.combination),
            steps: launches,
            args,
        })
    }
}

/// Parses the top-level `kernel`, `global` and `local` of a spec without `steps`.
fn parse_single_step(
    file: &SpecFile,
    context: &SpecContext,
) -> Result<StepTemplate, ValidationError> {
    let Some(kernel) = &file.kernel_name else {
        return Err(ValidationError::new(
            "kernel",
            "either `kernel` or `steps` is required",
        ));
    };
    let Some(global) = &file.global_size else {
        let message = format!("{BLANK_VALUE_ERROR}; expected the number of work-items");
        return Err(ValidationError::new("global", message));
    };
    let keys = WorkSizeKeys {
        global_size: global,
        global_key_path: "global",
        local_size: file.local_size.as_ref(),
        local_key_path: "local",
        global_offset: file.global_offset.as_ref(),
        offset_key_path: "offset",
    };
    StepTemplate::new(kernel, keys, (0..file.args.len()).collect(), context)
}

/// Parses the `kernel`, `global` and `local` of an `expect` without `steps`.
fn parse_reference_step(
    file: &SpecFile,
    expect: &Expect,
    arg_count: usize,
    context: &SpecContext,
) -> Result<StepTemplate, ValidationError> {
    // The spec's kernel is a valid reference only if it comes from another source file.
    let kernel = match (&expect.kernel_name, &file.kernel_name) {
        (Some(kernel), _) => kernel,
        (None, Some(kernel)) if expect.source_path.is_some() => kernel,
        _ => {
            let message = "`expect` needs `kernel`, `source` or `files`";
            return Err(ValidationError::new("expect", message));
        }
    };
    let (global_size, global_path) = match (&expect.global_size, &file.global_size) {
        (Some(global), _) => (global, "expect/global"),
        (None, Some(global)) => (global, "global"),
        (None, None) => return Err(ValidationError::new("expect", "missing key `global`")),
    };
    let (global_offset, offset_path) = match (&expect.global_offset, &expect.global_size) {
        (None, None) => (&file.global_offset, "offset"),
        (offset, _) => (offset, "expect/offset"),
    };
    let keys = WorkSizeKeys {
        global_size,
        global_key_path: global_path,
        local_size: expect.local_size.as_ref(),
        local_key_path: "expect/local",
        global_offset: global_offset.as_ref(),
        offset_key_path: offset_path,
    };
    StepTemplate::new(kernel, keys, (0..arg_count).collect(), context)
}
