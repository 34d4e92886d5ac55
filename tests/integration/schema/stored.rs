//! The files that clscope writes and reads back: snapshots, the history and tuning journals.

use std::fs;
use std::process::Stdio;

use serde_json::Value;

use super::{CONV_COMMAND, FILTER_COMMAND, PEAK_COMMAND, SchemaFile, create_machine, read_json};
use crate::common::Driver::{Faulty, Oclgrind};
use crate::common::wait_until;

#[test]
fn stored_snapshot_matches_schema() {
    let machine = create_machine(&[Oclgrind, Faulty("load-crash")]);
    let mut schemas = SchemaFile::default();
    let files = "saxpy.cl invalid.cl k.yaml -D NAME=1 -I .";
    let arguments = format!("snapshot -o snapshot.json {files} --bench '{CONV_COMMAND}'");
    schemas.add_command(&machine, &arguments);
    schemas.add_section(
        "snapshot.json",
        &read_json(&machine.resolve_path("snapshot.json")),
    );
    schemas.assert_matches("stored-snapshot");
}

#[test]
fn stored_history_matches_schema() {
    let machine = create_machine(&[Oclgrind]);
    let history_directory = machine.resolve_path("../.local/share/clscope/history");
    let mut schemas = SchemaFile::default();
    let commands = [
        "devices",
        "build saxpy.cl invalid.cl -D NAME=1 -I .",
        "profile k.yaml",
        &format!("bench {CONV_COMMAND}"),
        &format!("bench {FILTER_COMMAND}"),
        &format!("bench {PEAK_COMMAND}"),
        "bench transport --suite box --histories 1 --seed 1",
        "compare oclgrind oclgrind saxpy.cl --rounds 2",
    ];
    for (run_number, arguments) in (1..).zip(commands) {
        machine.run_clscope(arguments);
        let name = format!("runs/r{run_number}.json");
        let run = read_json(&history_directory.join(&name));
        schemas.add_section(&format!("{name}: {arguments}"), &run);
    }
    for arguments in [
        "history name r3 baseline",
        "history pin baseline",
        "history",
        "history show baseline",
        "history chart k.yaml",
        "history remove r2",
    ] {
        schemas.add_command(&machine, arguments);
    }
    for name in ["labels.json", "seen.json"] {
        schemas.add_section(name, &read_json(&history_directory.join(name)));
    }

    // A line of the index is a summary, a tab, an array of points and a semicolon.
    let index = fs::read_to_string(history_directory.join("index-1.jsonl")).unwrap();
    let parse_line = |line: &str| {
        let (summary, points) = line.strip_suffix(';').unwrap().split_once('\t').unwrap();
        let [summary, points]: [Value; 2] =
            [summary, points].map(|text| serde_json::from_str(text).unwrap());
        serde_json::json!({ "summary": summary, "points": points })
    };
    let lines = index.lines().filter(|line| !line.is_empty());
    schemas.add_section("index-1.jsonl", &lines.map(parse_line).collect());
    schemas.assert_matches("stored-history");
}

#[test]
fn tuning_journal_matches_schema() {
    let machine = create_machine(&[Faulty("none")]);
    let mut command = machine.create_command("tune k.yaml --no-check");
    command.env("XDG_CACHE_HOME", machine.resolve_path("cache"));
    let mut search = command.stdout(Stdio::null()).spawn().unwrap();
    // A finished search removes its journal, which stays readable through an open file.
    let mut journal = None;
    wait_until("the journal is created", || {
        let entries = fs::read_dir(machine.resolve_path("cache/clscope/searches"));
        let mut entries = entries.into_iter().flatten().flatten();
        journal = entries.find_map(|entry| fs::File::open(entry.path()).ok());
        journal.is_some()
    });
    assert!(search.wait().unwrap().success());
    let text = std::io::read_to_string(journal.unwrap()).unwrap();
    let rows: Vec<Value> = text.lines().flat_map(serde_json::from_str).collect();
    assert_eq!(rows.len(), 4, "{text}");
    let mut schemas = SchemaFile::default();
    schemas.add_section("searches/HASH.jsonl", &rows.into());
    schemas.assert_matches("stored-journal");
}
