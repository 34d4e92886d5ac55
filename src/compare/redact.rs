//! Redacts private data from a record, and restores the values needed to repeat its workloads.

use std::path::{Path, PathBuf};

use crate::build::{
    BuildOptions, REDACTED_PLACEHOLDER, Scrubber, USER_PLACEHOLDER, is_secret_variable,
};
use crate::devices::DeviceInfo;
use crate::history::{
    HistoryStore, Record, RecordKind, StoredResult, WorkloadRecipe, stored_device,
};
use crate::os::{SystemIdentity, paths};

/// A shorter part of a macro's value, such as "1", would match ordinary text.
const MIN_REDACTED_TOKEN_LENGTH: usize = 3;
/// The maximum number of saved runs that are searched for a snapshot's unredacted copy.
const MAX_SEARCHED_RUN_COUNT: usize = 16;

/// Whether a variable of `device_info`'s driver may be stored.
pub fn is_exportable_variable(name: &str, device_info: &DeviceInfo) -> bool {
    device_info.is_affected_by(name) && !is_secret_variable(name)
}

/// Scrubs every field that a comparison can show. Recipes are kept, to repeat the workloads.
pub fn scrub_record(record: &mut Record, scrubber: &Scrubber) {
    let mut paths = vec![&mut record.title, &mut record.loader_library];
    let mut messages = Vec::new();
    for driver in &mut record.drivers {
        paths.extend([&mut driver.registration_source, &mut driver.library_path]);
        messages.push(&mut driver.message);
    }
    for device in &mut record.devices {
        paths.extend([&mut device.registration_source, &mut device.library_path]);
        if let Some(variables) = &mut device.environment_variables {
            let platform = [(
                "CL_PLATFORM_NAME".into(),
                device.platform_name.clone().into(),
            )];
            let info = stored_device::decode_device_info(&platform.into_iter().collect());
            variables.retain(|name, _| is_exportable_variable(name, &info));
            paths.extend(variables.values_mut());
        }
    }
    for finding in record.findings.iter_mut().flatten() {
        messages.extend(
            [&mut finding.message, &mut finding.suggested_fix]
                .into_iter()
                .chain(&mut finding.evidence_lines),
        );
    }
    messages.extend(record.probes.iter_mut().map(|probe| &mut probe.message));
    for entry in &mut record.results {
        redact_macro_values(entry);
        paths.push(&mut entry.subject);
        messages.extend(
            [&mut entry.message]
                .into_iter()
                .chain(&mut entry.disturbance),
        );
    }
    if let Some(program) = &mut record.program_run {
        messages.extend(&mut program.empty_trace_reason);
    }
    for path in paths {
        *path = scrubber.scrub_paths(path);
    }
    for message in messages {
        *message = scrubber.scrub_text(message);
    }
}

/// A compiler's message may quote what a macro expanded to.
fn redact_macro_values(stored_result: &mut StoredResult) {
    let Some(WorkloadRecipe::File {
        build_options: options,
        parameter_values: parameters,
        ..
    }) = &stored_result.recipe
    else {
        return;
    };
    let defines = BuildOptions::parse(options).unwrap_or_default().defines;
    let values = defines
        .iter()
        .filter_map(|define| Some(define.split_once('=')?.1));
    let values = values
        .chain(parameters.iter().map(|(_, value)| value.as_str()))
        .filter(|value| *value != REDACTED_PLACEHOLDER);
    let is_separator = |c: char| !c.is_alphanumeric() && c != '_';
    let secret_tokens: Vec<&str> = values
        .flat_map(|value| value.split(is_separator))
        .filter(|token| token.len() >= MIN_REDACTED_TOKEN_LENGTH)
        .collect();
    let redact_fragment = |fragment: &str| match fragment.trim_end_matches(is_separator) {
        token if secret_tokens.contains(&token) => {
            [REDACTED_PLACEHOLDER, &fragment[token.len()..]].concat()
        }
        _ => fragment.into(),
    };
    stored_result.message = stored_result
        .message
        .split_inclusive(is_separator)
        .map(redact_fragment)
        .collect();
}

/// Removes macro values and personal paths from the recipes of a snapshot.
pub fn redact_recipes(record: &mut Record, scrubber: &Scrubber) {
    for recipe in record
        .results
        .iter_mut()
        .filter_map(|entry| entry.recipe.as_mut())
    {
        redact_recipe(recipe, scrubber);
    }
}

fn redact_recipe(recipe: &mut WorkloadRecipe, scrubber: &Scrubber) {
    map_recipe_paths(recipe, |path| scrubber.scrub_paths(path));
    if let WorkloadRecipe::File {
        build_options: options,
        parameter_values: parameters,
        ..
    } = recipe
    {
        let mut parsed = BuildOptions::parse(options).unwrap_or_default();
        for define in &mut parsed.defines {
            if let Some((name, _)) = define.split_once('=') {
                *define = format!("{name}={REDACTED_PLACEHOLDER}");
            }
        }
        for flag in &mut parsed.flags {
            *flag = scrubber.scrub_paths(flag);
        }
        *options = parsed.to_string();
        for (_, value) in parameters {
            *value = REDACTED_PLACEHOLDER.into();
        }
    }
}

fn map_recipe_paths(recipe: &mut WorkloadRecipe, convert_path: impl Fn(&str) -> String) {
    match recipe {
        WorkloadRecipe::Transport {
            phantom_path: Some(path),
            ..
        } => *path = convert_path(path),
        WorkloadRecipe::File {
            path,
            build_options: options,
            ..
        } => {
            *path = convert_path(path);
            if let Ok(mut parsed) = BuildOptions::parse(options) {
                for directory in &mut parsed.include_directories {
                    *directory = PathBuf::from(convert_path(&directory.to_string_lossy()));
                }
                *options = parsed.to_string();
            }
        }
        _ => {}
    }
}

/// Returns the results of `record` with usable recipes. Redacted values are restored from the
/// history's private copy of the snapshot; without one they remain redacted.
pub fn restore_results(record: &Record) -> Vec<StoredResult> {
    let mut results = record.results.clone();
    let saved_results = find_unredacted_record(record).map_or_default(|saved| saved.results);
    let user_name = SystemIdentity::from_current_system()
        .user_names
        .into_iter()
        .next()
        .unwrap_or_default();
    for (index, entry) in results.iter_mut().enumerate() {
        let Some(recipe) = &mut entry.recipe else {
            continue;
        };
        let original = saved_results
            .get(index)
            .and_then(|saved| saved.recipe.clone());
        // A recipe that the user has edited is not replaced.
        let is_unedited = |original: &WorkloadRecipe| {
            let mut redacted = original.clone();
            redact_recipe(&mut redacted, Scrubber::for_current_user());
            redacted == *recipe
        };
        match original.filter(is_unedited) {
            Some(original) => *recipe = original,
            None => map_recipe_paths(recipe, |path| {
                let path =
                    path.replace(&format!("/{USER_PLACEHOLDER}/"), &format!("/{user_name}/"));
                paths::resolve_path(Path::new(""), Path::new(&path))
                    .to_string_lossy()
                    .into()
            }),
        }
    }
    results
}

fn find_unredacted_record(record: &Record) -> Option<Record> {
    let has_file = record
        .results
        .iter()
        .any(|entry| matches!(entry.recipe, Some(WorkloadRecipe::File { .. })));
    if record.kind != RecordKind::Snapshot || !has_file {
        return None;
    }
    let trial = record.results.first()?.trial_id.as_ref()?;
    let store = HistoryStore::for_current_user().ok()?;
    let runs = store.list_runs().ok()?.runs;
    let candidates = runs.iter().filter(|run| {
        run.kind == record.kind
            && run.host_name == record.host.name
            && run.timestamp >= record.timestamp
    });
    let mut saved = candidates
        .take(MAX_SEARCHED_RUN_COUNT)
        .filter_map(|run| store.load_run(run.id).ok());
    saved.find(|saved| {
        saved
            .results
            .first()
            .is_some_and(|entry| entry.trial_id.as_ref() == Some(trial))
    })
}

#[derive(Debug, thiserror::Error)]
#[error(
    "the value of {variable_name} is redacted in the snapshot; pass `{flag} {variable_name}=VALUE`"
)]
pub struct RedactedValueError {
    flag: &'static str,
    variable_name: String,
}

/// Takes each value that is still redacted from the command line's `-D` and `--set`.
pub fn fill_redacted_values(
    recipe: &mut WorkloadRecipe,
    defines: &[String],
    parameter_overrides: &[(String, String)],
) -> Result<(), RedactedValueError> {
    let WorkloadRecipe::File {
        build_options: options,
        parameter_values: parameters,
        ..
    } = recipe
    else {
        return Ok(());
    };
    if let Ok(mut parsed) = BuildOptions::parse(options) {
        for define in &mut parsed.defines {
            if let Some((name, REDACTED_PLACEHOLDER)) = define.split_once('=') {
                let supplied = defines
                    .iter()
                    .rfind(|supplied| supplied.split('=').next() == Some(name));
                *define = supplied
                    .ok_or_else(|| RedactedValueError {
                        flag: "-D",
                        variable_name: name.into(),
                    })?
                    .clone();
            }
        }
        *options = parsed.to_string();
    }
    for (name, value) in parameters
        .iter_mut()
        .filter(|(_, value)| value == REDACTED_PLACEHOLDER)
    {
        let supplied = parameter_overrides
            .iter()
            .rfind(|(supplied, _)| supplied == name);
        *value = supplied
            .ok_or_else(|| RedactedValueError {
                flag: "--set",
                variable_name: name.clone(),
            })?
            .1
            .clone();
    }
    Ok(())
}
