use crate::bisect::{Attempt, BisectOptions, Bisection, Subject, Version};
use crate::outcome::Outcome;
use crate::tui::Tab;
use crate::tui::app::App;
use crate::tui::fixtures::create_app;
use crate::tui::testing::{click_text, press_keys, render_body};

/// Three versions of PoCL, of which the second crashes in most tries.
fn create_app_with_bisection() -> App {
    let mut app = create_app(3, Tab::Bisect);
    let devices = &app.app_state.inventory().devices[1..];
    let mut versions = Vec::from_iter(
        devices
            .iter()
            .map(|device| Version::from_device(device, None)),
    );
    for (index, version) in versions.iter_mut().enumerate() {
        for number in 0..8 {
            let has_crashed = index == 1 && number != 2;
            version.attempts.push(Attempt {
                outcome: if has_crashed {
                    Outcome::Crashed
                } else {
                    Outcome::Ok
                },
                message: if has_crashed {
                    "SIGSEGV while generating code"
                } else {
                    ""
                }
                .into(),
                wall_seconds: if has_crashed { 0.2 } else { 0.4 },
                output_hash: 0,
            });
        }
    }
    let options = BisectOptions::new(Subject::File("k.cl".into()), Vec::new());
    let mut bisection = Bisection::new(options, versions);
    bisection.is_complete = true;
    app.app_state.bisect_mut().state.bisection = Some(bisection);
    app.refresh_code_view();
    app
}

#[test]
fn result_matches_snapshots() {
    let app = create_app_with_bisection();
    insta::assert_snapshot!("narrow", render_body(&app, 80, 24));
    insta::assert_snapshot!("wide", render_body(&app, 160, 30));
}

#[test]
fn cursor_selects_the_version_of_the_other_panes() {
    let mut app = create_app_with_bisection();
    click_text(&mut app, (160, 30), "✓ pocl-5.1");
    assert!(render_body(&app, 160, 30).contains("tries on pocl-5.1/cpu"));
    // The narrow window shows the properties once they have the focus.
    press_keys(&mut app, "LLL");
    assert!(render_body(&app, 80, 24).contains("from pocl-4.1/cpu to pocl-5.1/cpu"));
    for _ in 0..4 {
        press_keys(&mut app, "L");
        for (width, height) in [(1, 2), (5, 9), (30, 3), (120, 8), (250, 60)] {
            assert_eq!(
                render_body(&app, width, height).lines().count(),
                usize::from(height) - 1
            );
        }
    }
}
