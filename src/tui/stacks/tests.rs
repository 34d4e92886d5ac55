//! The stack view of a build, from fixture events.

use std::sync::Arc;

use crossterm::event::{Event, KeyCode};

use crate::stacks::SamplingTask;
use crate::stacks::task::ProfileUpdate;
use crate::testing::make_stack_profile;
use crate::tui::Tab;
use crate::tui::app::App;
use crate::tui::effect::Effect;
use crate::tui::fake_runtime::{apply_events, take_commands};
use crate::tui::fixtures::{add_builds, create_app};
use crate::tui::testing::{press_keys, render_body, render_screen};

/// The focused pane has a slow build.
pub fn create_sampled_app() -> App {
    let mut app = create_app(2, Tab::Builds);
    add_builds(&mut app);
    let tasks = take_commands(&mut app).spawned_tasks;
    let mut samplers = tasks
        .iter()
        .filter_map(|task| task.downcast::<SamplingTask>());
    let (_, sink) = samplers.next().unwrap();
    assert!(samplers.next().is_none());
    let pass = "clBuildProgram llvm::PassManager<>::run pocl::Barriers::run";
    let profile = make_stack_profile(&[
        ("clBuildProgram clang::Parser::ParseDecl", 5),
        (
            &format!("{pass} pocl::find pocl::find pocl::find std::set<>::insert"),
            12,
        ),
        (&format!("{pass} pocl::find \x1b[2J"), 3),
    ]);
    sink.send(ProfileUpdate {
        profile: Arc::new(profile),
        is_final: false,
    });
    apply_events(&mut app);
    press_keys(&mut app, "ll");
    app
}

#[test]
fn shows_the_pass_in_the_pane_and_opens_the_flame_graph() {
    let mut app = create_sampled_app();
    assert!(render_body(&app, 160, 24).contains("In the optimizer, pass Barriers"));
    press_keys(&mut app, "F");
    insta::assert_snapshot!("flame_graph", render_body(&app, 80, 30));

    press_keys(&mut app, "k\r");
    let zoomed = render_body(&app, 80, 20);
    assert!(
        zoomed.contains("75% pocl::find  recursive, up to 3 deep"),
        "{zoomed}"
    );
    assert!(!zoomed.contains("ParseDecl"), "{zoomed}");
    app.handle_input(&Event::Key(KeyCode::Esc.into()));
    assert!(render_body(&app, 80, 20).contains("ParseDecl"));

    press_keys(&mut app, "s");
    let Some(Effect::WriteFiles(files)) = app.handle_input(&Event::Key(KeyCode::Enter.into()))
    else {
        panic!("expected an export");
    };
    assert_eq!(files[0].0.to_str(), Some("smooth.folded"));
    assert!(
        files[0]
            .1
            .starts_with(b"clBuildProgram;clang::Parser::ParseDecl 5\n")
    );
    app.handle_input(&Event::Key(KeyCode::Esc.into()));
    assert!(app.stack_view.is_none());
}

#[test]
fn renders_at_every_size_without_control_characters() {
    let mut app = create_sampled_app();
    for keys in ["F", "l", "\r", "G", "gh", "L"] {
        press_keys(&mut app, keys);
        for width in [0, 1, 5, 6, 9, 37, 200] {
            for height in [0, 3, 6, 7, 50] {
                assert!(!render_screen(&app, width, height).contains('\x1b'));
            }
        }
    }
}
