//! The exported maps and depth curves, and the pane that plots them.

use std::fs;

use super::{create_mixed_phantom_machine, run_benchmark, to_f64};
use crate::common::terminal::Terminal;
use crate::common::{Driver, Machine};

fn read_npy(machine: &Machine, name: &str) -> Vec<f64> {
    let file = npyz::NpyFile::new(fs::File::open(machine.resolve_path(name)).unwrap()).unwrap();
    assert_eq!(file.shape(), [30, 12, 19]);
    file.into_vec::<f32>()
        .unwrap()
        .into_iter()
        .map(f64::from)
        .collect()
}

fn find_exported_file(machine: &Machine, name_substrings: &[&str]) -> String {
    let names = fs::read_dir(machine.resolve_path("out"))
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap());
    format!(
        "out/{}",
        names
            .filter(|name| name_substrings.iter().all(|part| name.contains(part)))
            .min()
            .unwrap()
    )
}

#[test]
fn trackers_agree_by_depth_and_voxel_within_exported_errors() {
    let machine = create_mixed_phantom_machine(&[Driver::Pocl]);
    let run = |seed| {
        run_benchmark(
            &machine,
            &format!("--phantom data/mixed.yaml --histories 1.5e6 --seed {seed} --export out"),
        )
    };
    let woodcock = run(4).remove(0);
    let stepping = run(5).remove(1);

    let curves = [&woodcock, &stepping].map(|result| result["depth_curve"].as_array().unwrap());
    assert_eq!(
        [&curves[0][11]["ev"], &curves[1][11]["ev"]],
        [0.0; 2],
        "no energy is deposited in the vacuum behind the lead"
    );
    let compute_squared_error = |a: f64, b: f64, errors: [f64; 2]| {
        (a > 0.0).then(|| ((a - b) / errors[0].hypot(errors[1])).powi(2))
    };
    let compute_mean = |squares: Vec<f64>| squares.iter().sum::<f64>() / squares.len() as f64;
    let by_depth = curves[0].iter().zip(curves[1]).filter_map(|(a, b)| {
        compute_squared_error(
            to_f64(&a["ev"]),
            to_f64(&b["ev"]),
            [a, b].map(|layer| to_f64(&layer["error"])),
        )
    });
    // Chi-square with 29 degrees of freedom exceeds twice that once in a thousand.
    assert!(compute_mean(by_depth.collect()) < 2.0);

    // The second run's files have a suffix, since the first run's exist.
    let read_export =
        |tracker, suffix| read_npy(&machine, &find_exported_file(&machine, &[tracker, suffix]));
    let a = read_export("woodcock", "cpu-kerma.npy");
    let a_errors = read_export("woodcock", "cpu-kerma-error.npy");
    let b = read_export("stepping", "cpu-2-kerma.npy");
    let b_errors = read_export("stepping", "cpu-2-kerma-error.npy");
    let by_voxel = compute_mean(
        (0..a.len())
            .filter_map(|i| compute_squared_error(a[i], b[i], [a_errors[i], b_errors[i]]))
            .collect(),
    );
    assert!((0.9..1.15).contains(&by_voxel), "{by_voxel}");

    let table = fs::read_to_string(machine.resolve_path(&find_exported_file(
        &machine,
        &["woodcock", "cpu-depth.csv"],
    )))
    .unwrap();
    let rows: Vec<[f64; 5]> = csv::Reader::from_reader(table.as_bytes())
        .deserialize()
        .map(Result::unwrap)
        .collect();
    let total: f64 = rows.iter().map(|row| row[1]).sum();
    assert_eq!((rows.len(), rows[0][0], rows[29][0]), (30, 0.2, 11.8));
    assert!((total / to_f64(&woodcock["deposited_ev_per_history"]) - 1.0).abs() < 1e-9);
}

#[test]
fn tui_plots_compares_and_exports() {
    let machine = create_mixed_phantom_machine(&[Driver::Pocl, Driver::Rusticl]);
    let line = "bench transport --tui --phantom data/mixed.yaml --histories 2e5 --seed 11";
    let mut terminal = Terminal::open(&machine, line, 140, 40);
    let unique_texts = ["✓ agrees with pocl", "✓ agrees with rusticl"].map(|part| (part, 1));
    let repeated_texts = [
        "✓ agrees with the other tracker",
        "built: woodcock",
        "kerma, peak",
        "2σ",
        "slice at y = 0",
    ];
    let screen = terminal.wait_for_screen("both panes", |screen| {
        unique_texts
            .into_iter()
            .chain(repeated_texts.map(|part| (part, 2)))
            .all(|(part, count)| screen.matches(part).count() == count)
    });
    assert!(
        screen.contains("▀▀▀▀") && screen.contains(|c| ('⠁'..='⣿').contains(&c)),
        "{screen}"
    );
    terminal.press_keys("s");
    terminal.wait_for_text("Wrote mixed-woodcock-pocl");
    assert!(
        fs::read_dir(machine.resolve_path(""))
            .unwrap()
            .flatten()
            .any(|file| file.path().extension() == Some("npy".as_ref()))
    );
}
