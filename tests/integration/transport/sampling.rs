//! The kernels' random numbers and scattering angles, which the results of a full run do not
//! isolate.

use std::f64::consts::PI;
use std::process::Command;

use clscope::bench::transport::device::RandomStream;
use clscope::bench::transport::physics::{Material, PhysicsTables, ScatteringDistribution};
use clscope::opencl::{self, Arg, Context, Program};
use statrs::distribution::{ChiSquared, ContinuousCDF};

use crate::common::{Driver, collect_output};

const SAMPLE_COUNT: usize = 1 << 20;
const BIN_COUNT: usize = 100;

/// Runs `check` on the scalar and the vector kernel. It re-executes `test_name` in a new process,
/// to isolate the driver.
fn run_on_pocl(test_name: &str, tables: &PhysicsTables, check: impl Fn(&Context, &Program, usize)) {
    if std::env::var_os("IS_DRIVER_PROCESS").is_none() {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command
            .args(["--exact", &format!("transport::sampling::{test_name}")])
            .env("IS_DRIVER_PROCESS", "1");
        command
            .env("OCL_ICD_VENDORS", Driver::Pocl.path())
            .env("POCL_CACHE_DIR", env!("CARGO_TARGET_TMPDIR"));
        let output = collect_output(
            command.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/assets/kernels")),
        );
        assert!(
            output.stdout.contains("1 passed"),
            "{}\n{}",
            output.stdout,
            output.stderr
        );
        return;
    }
    let context =
        Context::new(opencl::list_platforms().unwrap()[0].list_devices().unwrap()[0]).unwrap();
    for lanes in [1, 16] {
        let program = Program::from_source(&context, include_str!("angles.cl")).unwrap();
        let build_result = program.build(&format!(
            "-I transport -D LANES={lanes} {}",
            tables.format_build_options()
        ));
        assert!(build_result.is_ok(), "{}", program.get_build_log());
        check(&context, &program, lanes);
    }
}

/// The chi-square p-value of `values`, for bins with upper bounds `edges` and expected `fractions`.
fn compute_p_value(values: &[f32], edges: &[f64], fractions: &[f64]) -> f64 {
    let mut counts = vec![0.0; edges.len()];
    for &value in values {
        counts[edges
            .partition_point(|&edge| edge < value.into())
            .min(edges.len() - 1)] += 1.0;
    }
    let compute_term = |(count, fraction): (&f64, &f64)| {
        (count - fraction * SAMPLE_COUNT as f64).powi(2) / (fraction * SAMPLE_COUNT as f64)
    };
    ChiSquared::new(edges.len() as f64 - 1.0).unwrap().sf(counts
        .iter()
        .zip(fractions)
        .map(compute_term)
        .sum())
}

/// Bins of 1 - cos(angle) with their fractions of the differential cross section. They narrow
/// towards both tails.
fn compute_bins(distribution: &ScatteringDistribution, energy_ev: f64) -> (Vec<f64>, Vec<f64>) {
    let versine = |step: f64| 2.0 * (step / 40_000.0).powi(5);
    let integrate_step = |step: f64| {
        distribution.compute_density(energy_ev, versine(step + 0.5))
            * (versine(step + 1.0) - versine(step))
    };
    let integrals: Vec<f64> = (0..40_000)
        .map(|step| integrate_step(step.into()))
        .collect();
    let total: f64 = integrals.iter().sum();
    let mut edges = Vec::new();
    let mut fractions = Vec::new();
    let mut sum = 0.0;
    let mut binned_sum = 0.0;
    for (step, integrate_step) in integrals.iter().enumerate() {
        sum += integrate_step / total;
        if edges.len() + 1 < BIN_COUNT
            && sum > (1.0 - (PI * (edges.len() + 1) as f64 / BIN_COUNT as f64).cos()) / 2.0
        {
            edges.push(versine(step as f64 + 1.0));
            fractions.push(sum - binned_sum);
            binned_sum = sum;
        }
    }
    edges.push(2.0);
    fractions.push(1.0 - binned_sum);
    (edges, fractions)
}

#[test]
fn angles_follow_the_differential_cross_sections() {
    let cases = [
        ("water", 8e3),
        ("water", 56.4e3),
        ("bone", 100e3),
        ("lead", 300e3),
        ("water", 1.25e6),
        ("bone", 6e6),
    ];
    let tables =
        |name: &str| PhysicsTables::new(&[Material::get_builtin_materials()[name].clone()], &[1e7]);
    run_on_pocl(
        "angles_follow_the_differential_cross_sections",
        &tables("water"),
        |context, program, lanes| {
            let kernel = program.create_kernel("scatter").unwrap();
            let [versines, azimuths] =
                [(); 2].map(|()| context.create_buffer::<f32>(SAMPLE_COUNT).unwrap());
            let azimuth_edges: Vec<f64> = (1..=BIN_COUNT)
                .map(|bin| PI * (2.0 * bin as f64 / BIN_COUNT as f64 - 1.0))
                .collect();
            for (name, ev) in cases {
                let material = &Material::get_builtin_materials()[name];
                let tables = tables(name);
                let angles = context.upload_buffer(&tables.angle_table).unwrap();
                for (kind_index, kind) in (0u32..).zip([
                    ScatteringDistribution::new_rayleigh(material),
                    ScatteringDistribution::new_compton(material),
                ]) {
                    let values = [
                        Arg::from_value(tables.angle_node_count as u32),
                        Arg::from_value(kind_index),
                        Arg::from_value(ev as f32),
                    ];
                    let args = [
                        &[angles.as_arg()],
                        &values[..],
                        &[
                            versines.as_arg(),
                            azimuths.as_arg(),
                            Arg::from_value(RandomStream::new(2 << 32 | 1, 0)),
                        ],
                    ]
                    .concat();
                    context
                        .launch_kernel(&kernel, &args, &[SAMPLE_COUNT / lanes], Some(&[16]))
                        .unwrap();

                    let actual_versines = context.read_buffer(&versines).unwrap();
                    let case = format!("kind {kind_index}, {name}, {ev} eV");
                    let compute_fit = |ev| {
                        let (edges, fractions) = compute_bins(&kind, ev);
                        compute_p_value(&actual_versines, &edges, &fractions)
                    };
                    assert!(compute_fit(ev) > 1e-4, "{case}: {}", compute_fit(ev));
                    assert!(
                        compute_fit(1.2 * ev) < 1e-4,
                        "{case}: the test does not reject an energy that is 20% higher"
                    );
                    assert!(
                        compute_p_value(
                            &context.read_buffer(&azimuths).unwrap(),
                            &azimuth_edges,
                            &[1.0 / BIN_COUNT as f64; BIN_COUNT]
                        ) > 1e-4,
                        "{case}"
                    );
                }
            }
        },
    );
}

#[test]
fn generator_matches_the_philox_test_vector() {
    run_on_pocl(
        "generator_matches_the_philox_test_vector",
        &PhysicsTables::new(&[], &[]),
        |context, program, _| {
            let out = context.create_buffer::<u32>(4).unwrap();
            context
                .launch_kernel(
                    &program.create_kernel("first_draw").unwrap(),
                    &[out.as_arg(), Arg::from_value(RandomStream::new(0, 0))],
                    &[1],
                    None,
                )
                .unwrap();
            // The known answer of Philox4x32-7 for a counter and a key of zero.
            assert_eq!(
                context.read_buffer(&out).unwrap(),
                [0x5f6f_b709, 0x0d89_3f64, 0x4f12_1f81, 0x4f73_0a48]
            );
        },
    );
}
