use super::*;

fn create_store(root: &Path, name: &str) -> SourceStore {
    fs::create_dir(root.join(name)).unwrap();
    SourceStore {
        directory: Some(TraceDirectory::new(root.join(name)).unwrap()),
        ..SourceStore::default()
    }
}

fn create_content(text: &str) -> ProgramContent {
    ProgramContent::new(ProgramOrigin::Source, text.into())
}

#[test]
fn pruning_keeps_directories_modified_by_the_user() {
    let root = tempfile::tempdir().unwrap();
    let paths = ["untouched", "edited", "reported"].map(|name| {
        create_store(root.path(), name)
            .save_program(
                &create_content("kernel void k() {}"),
                "",
                Path::new("/"),
                &[],
            )
            .unwrap()
            .path
    });
    let future_time = SystemTime::now() + Duration::from_secs(60);
    File::open(&paths[1])
        .unwrap()
        .set_modified(future_time)
        .unwrap();
    File::create(paths[2].with_extension("md"))
        .unwrap()
        .set_modified(future_time)
        .unwrap();
    prune_directory(root.path(), RETENTION_PERIOD);
    assert!(paths[0].exists());
    prune_directory(root.path(), Duration::ZERO);
    assert_eq!(paths.map(|path| path.exists()), [false, true, true]);
}

#[test]
fn ignores_header_names_outside_the_program_directory() {
    let root = tempfile::tempdir().unwrap();
    let outside = root.path().join("outside.h");
    let headers = ["../../outside.h", outside.to_str().unwrap(), "in/side.h"]
        .map(|name| (name.into(), create_content("")));
    let saved = create_store(root.path(), "run")
        .save_program(
            &create_content("#include <in/side.h>"),
            "",
            root.path(),
            &headers,
        )
        .unwrap();
    assert!(saved.path.with_file_name("in/side.h").exists() && !outside.exists());
}

#[test]
fn finds_first_kernel_name_and_count() {
    let text = "// The kernel for sums; see below.\n\
            __kernel __attribute__((reqd_work_group_size(8, 1, 1)))\n\
            void sum(int n) {}\nkernel void b() {}";
    assert_eq!(
        [text, "int f();"].map(|text| create_content(text).find_first_kernel()),
        [Some(("sum".into(), 1)), None]
    );
}
