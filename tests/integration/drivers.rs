//! `clscope drivers`, with a mock micromamba and `.deb` files that the tests build.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::common::terminal::Terminal;
use crate::common::{Driver, Machine, Output, collect_output, send_signal, wait_until};

/// Lists PoCL 1.0 to 5.0, and installs each as `$MOCK/VERSION.so`. It fails for a version without
/// that file, and blocks while `$MOCK/block` exists.
const MOCK_MICROMAMBA: &str = r#"#!/bin/sh
MOCK=${0%/*}
case "$*" in *"--no-rc --no-env --override-channels --channel conda-forge "*) ;; *) exit 9;; esac
touch "$HOME/.registry"
if [ "$1" = search ]; then
  printf '{"result": {"pkgs": ['
  [ "$2" != pocl-cpu ] || for version in 5.0 1.0 2.0 3.0 4.0; do
    printf '%s{"name": "pocl-cpu", "version": "%s"}' "$separator" $version; separator=,
  done
  echo ']}}'
  exit
fi
version=${2#*==} prefix=$5 final_prefix=$7
mkdir -p "$prefix/etc/OpenCL/vendors" "$prefix/conda-meta" "$prefix/lib"
touch "$prefix/conda-meta/pocl-cpu-$version-0.json"
echo "$final_prefix/lib/libpocl.so" >"$prefix/etc/OpenCL/vendors/pocl.icd"
echo "  Total download: 1MB"
while [ -e "$MOCK/block" ]; do touch "$MOCK/started-$$"; sleep 0.05; done
cp -P "$MOCK/$version.so" "$prefix/lib/libpocl.so" || { echo "nothing provides $2" >&2; exit 1; }
"#;

pub fn install_mock_micromamba(machine: &Machine) {
    machine.write_file("../mock/micromamba", MOCK_MICROMAMBA);
    let path = machine.resolve_path("../mock/micromamba");
    fs::set_permissions(path, Permissions::from_mode(0o755)).unwrap();
}

pub fn get_search_path(machine: &Machine) -> String {
    let mock_directory = machine.resolve_path("../mock");
    format!(
        "{}:{}",
        mock_directory.display(),
        std::env::var("PATH").unwrap()
    )
}

pub fn run_with_mock(machine: &Machine, command_line: &str) -> Output {
    collect_output(
        machine
            .create_command(command_line)
            .env("PATH", get_search_path(machine)),
    )
}

/// Version 2.0 is a working driver, and 3.0 a library that does not load.
fn create_machine() -> Machine {
    let machine = Machine::with_drivers(&[]);
    install_mock_micromamba(&machine);
    symlink(
        Driver::Oclgrind.path(),
        machine.resolve_path("../mock/2.0.so"),
    )
    .unwrap();
    machine.write_file("../mock/3.0.so", "text");
    machine
}

fn get_store_path(machine: &Machine, name: &str) -> PathBuf {
    machine
        .resolve_path("../.local/share/clscope/drivers")
        .join(name)
}

fn list_file_names(directory: PathBuf) -> Vec<String> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let mut names = Vec::from_iter(entries.map(|entry| entry.file_name().into_string().unwrap()));
    names.sort();
    names
}

fn collect_ids(list: &Value) -> Vec<&str> {
    let items = list.as_array().unwrap().iter();
    items.map(|item| item["id"].as_str().unwrap()).collect()
}

#[test]
fn release_is_installed_listed_loaded_and_removed() {
    let machine = create_machine();
    let json = run_with_mock(&machine, "drivers install pocl=2 --json").parse_json();
    let device_id = Driver::Oclgrind.device_id();
    assert_eq!(
        json["installed"][0]["devices"],
        json!([device_id]),
        "{json}"
    );
    let json = run_with_mock(&machine, "drivers list --json").parse_json();
    assert_eq!(collect_ids(&json["installed"]), ["pocl-2.0"]);
    assert_eq!(
        collect_ids(&json["available"]),
        ["pocl-1.0", "pocl-3.0", "pocl-4.0", "pocl-5.0"]
    );
    let json = machine
        .run_clscope("devices --json --device pocl-2.0")
        .parse_json();
    assert_eq!(collect_ids(&json["devices"]), [device_id]);
    assert_eq!(
        machine
            .run_clscope("devices --no-system-drivers")
            .exit_status,
        3
    );

    for (operand, exit_status, expected_text) in [
        ("pocl-2.0", 0, "Already installed"),
        ("pocl=3.0", 1, "does not load"),
        ("pocl=4.0", 2, "nothing provides pocl-cpu==4.0"),
        ("pocl=9", 2, "it has: 1.0, 2.0, 3.0, 4.0, 5.0"),
        ("other::pocl", 2, "neither a .deb file nor a driver release"),
    ] {
        let output = run_with_mock(&machine, &format!("drivers install {operand}"));
        let text = output.stdout + &output.stderr;
        assert!(
            output.exit_status == exit_status && text.contains(expected_text),
            "{text}"
        );
    }
    assert!(!machine.resolve_path("../.registry").exists());

    // Neither a user's directory nor a link to an installed one is clscope's.
    fs::create_dir_all(get_store_path(&machine, "pocl-5.0/data")).unwrap();
    symlink("pocl-2.0", get_store_path(&machine, "link")).unwrap();
    for arguments in [
        "remove pocl-5.0",
        "remove link",
        "remove ..",
        "install pocl=5.0",
    ] {
        assert_eq!(
            run_with_mock(&machine, &format!("drivers {arguments}")).exit_status,
            2
        );
    }
    let json = machine
        .run_clscope("drivers remove pocl-2.0 pocl-3.0 --json")
        .parse_json();
    assert_eq!(json["removed"], json!(["pocl-2.0", "pocl-3.0"]));
    assert_eq!(
        list_file_names(get_store_path(&machine, "")),
        ["link", "pocl-5.0"]
    );
    assert!(Driver::Oclgrind.path().exists());

    let output = collect_output(
        machine
            .create_command("drivers install pocl")
            .env("PATH", "/none"),
    );
    assert!(output.exit_status == 2 && output.stderr.contains("micromamba is not on PATH"));
}

#[test]
fn interrupted_install_leaves_nothing_and_concurrent_installs_leave_one() {
    let machine = create_machine();
    machine.write_file("../mock/block", "");
    let mut started_count = 0;
    let mut start_install = || -> Child {
        let mut command = machine.create_command("drivers install pocl=2.0");
        command
            .env("PATH", get_search_path(&machine))
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let child = command.spawn().unwrap();
        started_count += 1;
        wait_until("micromamba has started", || {
            let names = list_file_names(machine.resolve_path("../mock"));
            names
                .iter()
                .filter(|name| name.starts_with("started"))
                .count()
                == started_count
        });
        child
    };
    for signal in [Signal::INT, Signal::KILL] {
        let mut child = start_install();
        send_signal(child.id(), signal);
        assert!(!child.wait().unwrap().success());
        wait_until("the store is empty", || {
            list_file_names(get_store_path(&machine, "")).is_empty()
        });
    }
    let children = [start_install(), start_install()];
    fs::remove_file(machine.resolve_path("../mock/block")).unwrap();
    assert_eq!(
        children.map(|mut child| child.wait().unwrap().code()),
        [Some(0); 2]
    );
    assert_eq!(list_file_names(get_store_path(&machine, "")), ["pocl-2.0"]);
}

/// Builds `NAME.deb` from the directory `NAME`, after `script` has run there.
fn build_package(machine: &Machine, name: &str, script: &str) {
    let control = format!(
        "Package: {name}\nVersion: 1:2.5+x-1\nArchitecture: all\nMaintainer: t\nDescription: t\n"
    );
    machine.write_file(&format!("{name}/DEBIAN/control"), control);
    let marker_path = machine.resolve_path("script-ran");
    machine.write_file(
        &format!("{name}/DEBIAN/postinst"),
        format!("#!/bin/sh\ntouch {}\n", marker_path.display()),
    );
    let script = format!(
        "set -e; chmod 755 DEBIAN DEBIAN/postinst; mkdir -p usr/lib; {script}; dpkg-deb -Znone -b . ../{name}.deb"
    );
    let output = collect_output(
        Command::new("sh")
            .args(["-c", &script])
            .current_dir(machine.resolve_path(name)),
    );
    assert_eq!(output.exit_status, 0, "{}", output.stderr);
}

#[test]
fn packages_are_unpacked_with_their_dependencies_and_without_side_effects() {
    let machine = Machine::with_drivers(&[]);
    // The soname link is absent, as `ldconfig` would create it.
    build_package(
        &machine,
        "dependency",
        "echo 'int f() { return 0; }' | cc -xc - -shared -Wl,-soname,libdependency.so.7 -o usr/lib/libdependency.so.7.1",
    );
    // The driver forwards to Oclgrind, whose entry points `dlsym` finds through it.
    build_package(
        &machine,
        "vendor-icd",
        &format!(
            "echo 'char *name = \"libigc.so.99\";' | cc -xc - -xnone -shared -fPIC -o usr/lib/libvendor.so.1 \
             -Wl,--no-as-needed,-rpath,/usr/lib/oclgrind ../dependency/usr/lib/libdependency.so.7.1 {}; \
             ln -s /usr/lib/libvendor.so.1 usr/lib/libvendor.so; chmod 4755 usr/lib/libvendor.so.1; \
             mkdir -p etc/OpenCL/vendors; echo /usr/lib/libvendor.so >etc/OpenCL/vendors/vendor.icd",
            Driver::Oclgrind.path().display()
        ),
    );
    build_package(
        &machine,
        "compiler",
        "cc -xc /dev/null -shared -o usr/lib/libigc.so.99",
    );
    fs::create_dir(machine.resolve_path("outside")).unwrap();
    build_package(
        &machine,
        "link",
        &format!("ln -s {} opt", machine.resolve_path("outside").display()),
    );
    build_package(&machine, "file", "mkdir opt; touch opt/file");
    machine.write_file("text.deb", "text");
    for (operands, expected_text) in [
        (
            "vendor-icd.deb",
            "libdependency.so.7 (needed by libvendor.so), libigc.so.99 (needed by libvendor.so)",
        ),
        ("dependency.deb", "contains no OpenCL driver"),
        ("link.deb file.deb", "file has /opt"),
        ("file.deb file.deb", "specified twice"),
        ("text.deb", "dpkg-deb failed"),
        ("absent.deb", "absent.deb: No such file"),
    ] {
        let output = machine.run_clscope(&format!("drivers install {operands}"));
        assert!(
            output.exit_status == 2 && output.stderr.contains(expected_text),
            "{}",
            output.stderr
        );
        assert_eq!(list_file_names(get_store_path(&machine, "")), [""; 0]);
    }
    let json = machine
        .run_clscope("drivers install dependency.deb vendor-icd.deb compiler.deb --json")
        .parse_json();
    assert_eq!(
        collect_ids(&json["installed"]),
        ["vendor-icd-2.5-x-1"],
        "{json}"
    );
    assert_eq!(
        json["installed"][0]["devices"],
        json!([Driver::Oclgrind.device_id()]),
        "{json}"
    );
    let library_path = get_store_path(&machine, "vendor-icd-2.5-x-1/root/usr/lib/libvendor.so");
    assert_eq!(
        library_path.metadata().unwrap().permissions().mode() & 0o7000,
        0
    );
    assert!(!machine.resolve_path("script-ran").exists());
    assert_eq!(list_file_names(machine.resolve_path("outside")), [""; 0]);
}

#[test]
fn tui_installs_and_removes_and_follows_other_processes() {
    let machine = create_machine();
    let search_path = get_search_path(&machine);
    let mut terminal =
        Terminal::open_with_variables(&machine, "", (100, 30), &[("PATH", &search_path)]);
    let device_id = Driver::Oclgrind.device_id();
    terminal.wait_for_text("0 drivers");
    terminal.press_keys("a");
    terminal.wait_for_text("pocl-5.0");
    terminal.press_keys("j\r");
    terminal.wait_for_text(device_id);
    wait_until("the removal is accepted", || {
        terminal.press_keys("Dy\r");
        let is_answered = |screen: &str| {
            screen.contains("Removed pocl-2.0") || screen.contains("jobs are running")
        };
        terminal
            .wait_for_screen("an answer", is_answered)
            .contains("Removed")
    });
    assert_eq!(
        run_with_mock(&machine, "drivers install pocl=2.0").exit_status,
        0
    );
    terminal.wait_for_text(device_id);
    assert_eq!(
        machine.run_clscope("drivers remove pocl-2.0").exit_status,
        0
    );
    terminal.wait_for_screen("no device", |screen| !screen.contains(device_id));
    terminal.quit();
}
