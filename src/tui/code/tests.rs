use std::path::PathBuf;
use std::sync::Arc;

use crossterm::event::{Event, KeyCode, KeyModifiers, MouseButton, MouseEvent, MouseEventKind};

use crate::build::job::{BuildJob, BuildReport};
use crate::inspect::Inspection;
use crate::inspect::job::{InspectJob, InspectReport};
use crate::inspect::model::{ControlFlow, InstructionClass, InstructionSet, Listing, MemorySpace};
use crate::outcome::Failure;
use crate::runtime::JobId;
use crate::testing::{make_inspection, make_text_source};
use crate::tui::Tab;
use crate::tui::app::App;
use crate::tui::fake_runtime::{finish_job, send_report, take_commands};
use crate::tui::fixtures::create_app;
use crate::tui::testing::{press_keys, render_body};

const SOURCE: &str = "kernel void k(global float *y, int n) {
\tfloat sum = 0; /* \x1b[2J
       int */
    for (int i = 0; i < n; i++)
        sum += y[i] / n;
    y[0] = sum;
}
";

/// The kernel `k` has a loop that divides, and `second` has 500 instructions.
fn create_inspection(line_offset: u32, operation: &str) -> Inspection {
    let code = [
        (2, "vxorps xmm0, xmm0, xmm0"),
        (5, "vmovss xmm1, [rsp+8]"),
        (5, operation),
        (5, "vmovss [rsp+8], xmm0"),
        (4, "jne .L1"),
        (6, "vmovss [rdi], xmm0"),
        (7, "ret"),
    ];
    let mut inspection = make_inspection(&code.map(|(line, text)| (line + line_offset, text)));
    let kernel = &mut inspection.kernels[0];
    let mut instructions = kernel.listing.instructions.clone();
    instructions[4].control_flow = ControlFlow::ConditionalJump(1);
    instructions[6].control_flow = ControlFlow::Return;
    instructions[2].class = InstructionClass::Divide;
    instructions[2].element_bits = 32;
    for (index, class) in [(1, InstructionClass::Load), (3, InstructionClass::Store)] {
        instructions[index].class = class;
        instructions[index].memory_space = Some(MemorySpace::Spill);
    }
    kernel.listing = Listing::new(InstructionSet::X86_64, instructions, Vec::new());
    kernel.resources.spill_bytes = Some(1700);
    let texts = Vec::from_iter((0..500).map(|index| format!("nop {index}")));
    let code = Vec::from_iter(texts.iter().map(|text| (1, text.as_str())));
    let mut second = make_inspection(&code).kernels.remove(0);
    second.name = "second".into();
    inspection.kernels.push(second);
    inspection
}

/// Saves "k.cl" and finishes its builds.
fn save_source(app: &mut App, text: &str) {
    let sources = Ok(vec![Arc::new(make_text_source(text))]);
    (app.app_state.builds_mut()).update_file(PathBuf::from("k.cl"), sources);
    for job_id in take_commands(app).submitted_job_ids {
        let report = BuildReport::Artifact(Default::default());
        finish_job::<BuildJob>(app, job_id, vec![report], Ok(()));
    }
    app.refresh_code_view();
}

/// Finishes the inspections that have been submitted, and returns their ids.
fn finish_inspections(app: &mut App, inspection: &Inspection) -> Vec<JobId> {
    let job_ids = take_commands(app).submitted_job_ids;
    for job_id in &job_ids {
        let report = InspectReport::Inspection(Arc::new(inspection.clone()));
        finish_job::<InspectJob>(app, *job_id, vec![report], Ok(()));
        app.refresh_code_view();
    }
    job_ids
}

fn open_view() -> App {
    let mut app = create_app(1, Tab::Builds);
    save_source(&mut app, SOURCE);
    press_keys(&mut app, "A");
    assert!(render_body(&app, 80, 24).contains("waiting for a worker"));
    let inspection = create_inspection(0, "vdivss xmm0, xmm1, xmm2");
    // The other device is compiled only after the selected one.
    assert_eq!(finish_inspections(&mut app, &inspection).len(), 1);
    assert_eq!(finish_inspections(&mut app, &inspection).len(), 1);
    app
}

fn send_mouse_event(app: &mut App, kind: MouseEventKind, column: u16, row: u16) {
    app.handle_input(&Event::Mouse(MouseEvent {
        kind,
        column,
        row,
        modifiers: KeyModifiers::NONE,
    }));
    app.refresh_code_view();
}

#[test]
fn preview_shows_one_kernel_until_the_job_ends() {
    for is_successful in [true, false] {
        let mut app = create_app(1, Tab::Builds);
        save_source(&mut app, SOURCE);
        press_keys(&mut app, "A");
        let job_id = take_commands(&mut app).submitted_job_ids[0];
        let inspection = create_inspection(0, "vdivss xmm0, xmm1, xmm2");
        let mut preview = inspection.clone();
        preview.kernels[1].listing = Listing::default();
        send_report::<InspectJob>(&mut app, job_id, InspectReport::Preview(preview.into()));
        app.refresh_code_view();
        let screen = render_body(&app, 200, 50);
        assert!(
            screen.contains("k 1 of 2") && screen.contains("vdivss"),
            "{screen}"
        );
        press_keys(&mut app, "n");
        assert!(render_body(&app, 200, 50).contains("Disassembling"));

        let (reports, result, expected_text) = match is_successful {
            true => (
                vec![InspectReport::Inspection(inspection.into())],
                Ok(()),
                "nop 3",
            ),
            false => (
                Vec::new(),
                Err(Failure::failed("invalid ELF file")),
                "invalid ELF file",
            ),
        };
        finish_job::<InspectJob>(&mut app, job_id, reports, result);
        app.refresh_code_view();
        let screen = render_body(&app, 200, 50);
        assert!(screen.contains(expected_text), "{screen}");
    }
}

#[test]
fn cursors_link_source_and_code() {
    let mut app = open_view();
    insta::assert_snapshot!("code", render_body(&app, 80, 24));
    press_keys(&mut app, "hj");
    let screen = render_body(&app, 200, 50);
    assert!(screen.contains("line 6: 1 instruction"), "{screen}");
    assert_eq!(screen.matches('▶').count(), 2, "{screen}");
    press_keys(&mut app, "lg");
    assert!(render_body(&app, 200, 50).contains("line 2: 1 instruction"));
}

#[test]
fn opening_a_finding_marks_its_evidence() {
    let mut app = open_view();
    press_keys(&mut app, "Gf");
    let screen = render_body(&app, 200, 50);
    assert!(screen.contains("!5 │vdivss"), "{screen}");
    assert!(screen.contains("▶5 ┌vmovss"), "{screen}");
    assert!(screen.contains("line 5: 3 instructions"), "{screen}");
}

#[test]
fn selects_kernels_and_scrolls_with_the_mouse() {
    let mut app = open_view();
    press_keys(&mut app, "/SEC\r");
    assert!(render_body(&app, 200, 50).contains("second 2 of 2"));
    send_mouse_event(&mut app, MouseEventKind::ScrollDown, 100, 10);
    let screen = render_body(&app, 200, 50);
    assert!(
        screen.contains("nop 3 ") && !screen.contains("nop 2 "),
        "{screen}"
    );
    let row = screen
        .lines()
        .position(|line| line.contains("│   k   "))
        .unwrap() as u16
        + 1;
    send_mouse_event(&mut app, MouseEventKind::Down(MouseButton::Left), 160, row);
    press_keys(&mut app, "lz");
    let screen = render_body(&app, 200, 50);
    assert!(
        screen.contains("k 1 of 2") && !screen.contains("ret"),
        "{screen}"
    );
}

#[test]
fn follows_a_save_and_diffs_against_the_previous_one() {
    let mut app = open_view();
    press_keys(&mut app, "d");
    assert!(render_body(&app, 200, 50).contains("no previous save"));
    save_source(
        &mut app,
        &format!("// new\n{}", SOURCE.replace("/ n", "* n")),
    );
    finish_inspections(&mut app, &create_inspection(1, "vmulss xmm0, xmm1, xmm2"));
    let peer_ids = take_commands(&mut app).submitted_job_ids;
    press_keys(&mut app, "d");
    insta::assert_snapshot!("diff", render_body(&app, 80, 24));
    assert_eq!(take_commands(&mut app).cancelled_job_ids, peer_ids);
    for expected_text in ["summary", "rebuild"] {
        app.handle_input(&Event::Key(KeyCode::Esc.into()));
        app.refresh_code_view();
        assert!(render_body(&app, 200, 50).contains(expected_text));
    }
}

#[test]
fn renders_at_every_size_without_control_characters() {
    let mut app = open_view();
    for keys in ["", "f", "hG", "z", "lL", "l\r", "zn", "v", "L", "\rG", " "] {
        press_keys(&mut app, keys);
        for (width, height) in [(0, 2), (1, 3), (5, 5), (9, 9), (37, 4), (80, 24), (200, 50)] {
            let screen = crate::tui::testing::render_screen(&app, width, height);
            assert!(
                !screen.contains(['\x1b', '\t']),
                "{keys} at {width}x{height}"
            );
        }
    }
}
