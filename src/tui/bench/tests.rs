use crate::bench::job::{BenchJob, BenchReport};
use crate::bench::state::BenchSection;
use crate::bench::{BenchmarkKind, BenchmarkScore, Task, conv};
use crate::measure::{ClockSource, Measurement, WorkUnit};
use crate::outcome::Failure;
use crate::tui::Tab;
use crate::tui::app::App;
use crate::tui::fake_runtime::{finish_job, take_commands};
use crate::tui::fixtures::create_app;
use crate::tui::testing::{click_text, press_keys, render_body};

/// Three layers on a GPU and on two CPUs that are 100 and 200 times slower. One result is wrong.
fn create_app_with_results() -> App {
    let mut app = create_app(2, Tab::Bench);
    let tasks = conv::plan_tasks(&Default::default())
        .unwrap()
        .into_iter()
        .take(3)
        .map(Task::Conv);
    let section = BenchSection::new(BenchmarkKind::Conv, "alexnet".into(), tasks);
    (app.app_state.benches_mut()).start_benchmark(section.without_peak_rates(), None);
    for (index, job_id) in take_commands(&mut app)
        .submitted_job_ids
        .into_iter()
        .enumerate()
    {
        let measurement = Measurement {
            sample_seconds: vec![[1.0, 100.0, 200.0][index / 3] * [1.0, 2.0, 4.0][index % 3]],
            work_amount: 1e13,
            unit: WorkUnit::Flop,
            clock: ClockSource::Device,
        };
        let failure = Failure::wrong(
            "the relative error of output 1234 is 2e-2, above the tolerance of 1e-4",
        );
        let mut score = BenchmarkScore::from_failure(format!("conv{}", index % 3 + 1), failure);
        score.variant_name = "winograd with a name that is wider than one line of its pane".into();
        if index != 6 {
            score.result = Ok(measurement);
        }
        finish_job::<BenchJob>(
            &mut app,
            job_id,
            vec![BenchReport::Score(score.into())],
            Ok(()),
        );
    }
    app
}

#[test]
fn rows_align_across_panes_and_slow_devices_are_magnified() {
    let screen = render_body(&create_app_with_results(), 140, 16);
    for label in ["conv1", "conv2", "conv3"] {
        assert!(
            screen.lines().any(|line| line.matches(label).count() == 3),
            "{screen}"
        );
    }
    assert_eq!(screen.matches("bars magnified 100×").count(), 2);
    insta::assert_snapshot!("aligned", screen);
}

#[test]
fn cursor_expands_the_notes_of_its_row() {
    let mut app = create_app_with_results();
    let find_expanded_row = |app: &App| {
        let screen = render_body(app, 140, 16);
        let (preceding_text, _) = screen.split_once("of its pane").unwrap();
        preceding_text[preceding_text.rfind("┃ conv").unwrap()..]
            .split(' ')
            .nth(1)
            .unwrap()
            .to_owned()
    };
    assert_eq!(find_expanded_row(&app), "conv1");
    press_keys(&mut app, "j");
    assert_eq!(find_expanded_row(&app), "conv2");
    click_text(&mut app, (140, 16), "conv3");
    assert_eq!(find_expanded_row(&app), "conv3");
}
