//! `clscope capture`.

use std::ffi::OsString;
use std::num::{NonZeroU64, NonZeroUsize};
use std::path::PathBuf;

use bytesize::ByteSize;
use clap::builder::NonEmptyStringValueParser;
use clap::{Args, ValueHint};
use indexmap::IndexSet;

use super::destination::add_force_hint;
use super::output::{self, DIM, PLAIN, WARNING};
use super::styled::write_styled_lines;
use super::{CommonOptions, EXIT_FAILURE, trace};
use crate::capture::{
    self, CaptureDirectory, CaptureOptions, KernelCapture, json, report, write_private_file,
};
use crate::devices::quote_for_shell;
use crate::os;
use crate::styled::TextLayout;
use crate::trace::{Recording, TraceLaunch};

const JSON_FILE_NAME: &str = "capture.json";

#[derive(Args)]
#[command(mut_arg("json", |json| json.help("Print capture.json on standard error, in place of the summary")))]
pub struct CaptureArguments {
    /// The program and its arguments, after --
    #[arg(
        value_name = "COMMAND",
        required = true,
        trailing_var_arg = true,
        value_hint = ValueHint::CommandWithArguments
    )]
    command: Vec<OsString>,
    /// The directory for KERNEL.yaml, KERNEL.cl, the data files and capture.json
    #[arg(short, long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    output: PathBuf,
    /// The kernel to capture (repeatable) [default: those with the most device time]
    #[arg(long = "kernel", value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    kernel_names: Vec<String>,
    /// Capture each kernel's Nth launch, counting from 1 [default: a typical launch]
    #[arg(long = "launch", value_name = "N")]
    launch_number: Option<NonZeroU64>,
    /// The number of kernels to capture without --kernel [default: 5]
    #[arg(long = "top", value_name = "N", conflicts_with = "kernel_names")]
    kernel_count: Option<NonZeroUsize>,
    /// The limit for all captured data together [default: 4GiB]
    #[arg(long, value_name = "SIZE")]
    max_size: Option<ByteSize>,
    #[command(flatten)]
    pub common: CommonOptions,
}

pub fn run_command(
    arguments: &CaptureArguments,
    common_options: &CommonOptions,
) -> anyhow::Result<u8> {
    let launch = TraceLaunch {
        command_args: arguments.command.clone(),
        visible_drivers: trace::find_visible_drivers(common_options)?,
        ..TraceLaunch::default()
    };
    let options = CaptureOptions {
        kernel_names: IndexSet::<_>::from_iter(arguments.kernel_names.clone())
            .into_iter()
            .collect(),
        kernel_count: arguments
            .kernel_count
            .map_or(capture::DEFAULT_KERNEL_COUNT, Into::into),
        launch_number: arguments.launch_number.map(Into::into),
        max_bytes: arguments
            .max_size
            .map_or(capture::DEFAULT_MAX_BYTES, |size| size.as_u64()),
    };
    let directory = CaptureDirectory::create_directory(
        &arguments.output,
        common_options.overwrite_policy(),
        trace::list_inputs(&arguments.command),
    )?;
    let json_file = directory
        .check_file(JSON_FILE_NAME)
        .map_err(add_force_hint)?;
    for kernel_name in &options.kernel_names {
        directory
            .check_kernel_name(kernel_name)
            .map_err(add_force_hint)?;
    }

    let mut common_options = common_options.clone();
    let selectors = std::mem::take(&mut common_options.devices);
    let mut run = trace::start_without_tui(launch, selectors, &common_options, false)?;
    let mut controller = run.app_state.capture_mut();
    controller.capture_state.should_post_notices = false;
    controller.start_capture(options, directory, false);
    trace::wait_for_exit(&mut run)?;
    while run.app_state.capture().is_busy() {
        run.handle_next_event(|_| "reading the kernels' signatures".into())?;
        if run.interrupt_status.is_some() {
            os::dismiss_quit();
        }
    }

    let captures = &run.app_state.capture().captures;
    let Some(recording) = run.app_state.trace().recording() else {
        return Ok(EXIT_FAILURE);
    };
    let json = json::serialize_captures(captures, &recording);
    if let Err(error) = write_private_file(&json_file, format!("{json}\n").as_bytes()) {
        output::print_notice(&error.to_string());
    }
    if common_options.json {
        output::print_json_to_stderr(json);
    } else {
        print_summary(captures, &recording);
    }
    let mut results = captures.iter().map(|capture| capture.result.is_ok());
    let is_complete = match arguments.kernel_names[..] {
        [] => results.any(|is_captured| is_captured),
        _ => results.all(|is_captured| is_captured),
    };
    let status = recording.program_exit.as_ref().map(|exit| exit.exit_status);
    Ok(match (status.or(run.interrupt_status), is_complete) {
        (Some(status @ 1..), _) => status,
        (_, true) => 0,
        (_, false) => EXIT_FAILURE,
    })
}

fn print_summary(captures: &[KernelCapture], recording: &Recording) {
    let Some(mut page) = trace::summary::start_summary(recording) else {
        return;
    };
    for capture in captures {
        write_styled_lines(&mut page, "", [report::format_summary_line(capture)]);
        write_styled_lines(
            &mut page,
            "  ",
            report::format_details(capture, TextLayout::UNBOUNDED),
        );
    }
    if captures.is_empty() {
        let hint = " `clscope trace` shows its builds and failed calls.";
        page.write_line([("The program launched no kernel.", WARNING), (hint, PLAIN)]);
    }
    if let Some(spec) = captures
        .iter()
        .find_map(|capture| capture.result.as_ref().ok())
    {
        let command = format!("clscope profile {}", quote_for_shell(&spec.path));
        page.write_line([
            ("Verify and time the spec on every device: ", DIM),
            (&command, PLAIN),
        ]);
    }
    page.print_to_stderr();
}
