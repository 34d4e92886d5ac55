//! Executes the effects that need I/O.

use std::path::{Path, PathBuf};

use anyhow::Context;

use super::{EventLoop, LoopMessage};
use crate::capture::{CaptureDirectory, CaptureOptions};
use crate::devices::DeviceKey;
use crate::output::{OutputFile, OutputProducer, OverwritePolicy};
use crate::profile::init::{self, InitRequest};
use crate::profile::task::OutputDestinations;
use crate::reduce::output::ReductionOutput;
use crate::reduce::spec::SpecReductionMode;
use crate::tui::Tab;
use crate::tui::effect::Effect;
use crate::tui::terminal::{self, TerminalGuard};
use crate::watch::LoadOptions;
use crate::{os, text};

impl EventLoop {
    pub(super) fn execute_effect(&mut self, effect: Effect) -> anyhow::Result<()> {
        match effect {
            Effect::Quit => {
                self.exit_status = Some(self.app.app_state.trace().exit_status().unwrap_or(0))
            }
            Effect::CopyText(content) => self.copy_text(&content)?,
            Effect::CopyScreen => {
                let content = self.draw_frame()?.map_or_default(terminal::buffer_to_text);
                self.copy_text(&content)?;
            }
            Effect::Suspend => self.suspend_process()?,
            Effect::OpenEditor(path, line_number) => self.open_editor(&path, line_number)?,
            Effect::WatchPath(path) => {
                let path = os::paths::resolve_path(Path::new(""), &path);
                crate::build::expand_paths(std::slice::from_ref(&path))?;
                self.app.watch_path(&path);
            }
            Effect::WriteSpec(source_path) => self.write_spec(&source_path)?,
            Effect::SaveOutputs(spec_path, device, directory) => {
                self.save_outputs(&spec_path, device, &directory)?
            }
            Effect::WriteExample(name) => {
                let mut path = init::write_example(&name).map_err(anyhow::Error::msg)?;
                if self.app.active_tab == Tab::Builds {
                    path.set_extension("cl");
                }
                self.app.watch_path(&path);
            }
            Effect::WriteFiles(files) => self.write_files(&files)?,
            Effect::StartReduction(source, device, output_path) => {
                let output = self.check_output_path(&output_path, OutputProducer::Reduce)?;
                self.app.app_state.reductions_mut().start_reduction(
                    source,
                    device,
                    Some(output),
                )?;
            }
            Effect::StartCapture(kernel_name, directory) => {
                self.start_capture(kernel_name, &directory)?
            }
            Effect::SaveComparedLaunch(directory) => self.save_compared_launch(&directory)?,
            Effect::StartSpecReduction(mut request, output_path) => {
                request.mode = SpecReductionMode::ReduceAnyFailure(ReductionOutput {
                    source_file: self.check_output_path(&output_path, OutputProducer::Reduce)?,
                    input_paths: self.list_input_paths(),
                });
                self.app
                    .app_state
                    .reductions_mut()
                    .start_spec_reduction(*request)?;
            }
            Effect::WriteBugReport(source_path, output_path) => {
                self.write_bug_report(&source_path, &output_path)?
            }
            Effect::RunBenchmark(command_line, device) => {
                for section in (self.plan_benchmarks)(&command_line)? {
                    self.app
                        .app_state
                        .benches_mut()
                        .start_benchmark(section, device);
                }
            }
            Effect::InstallDrivers(operands) => self.install_drivers(operands)?,
            Effect::SpawnTask(task) => self.spawn_task(move || LoopMessage::TaskFinished(task())),
            // `App::handle_input` consumes these.
            Effect::OpenPrompt(..)
            | Effect::OpenPager(_)
            | Effect::OpenCode(_)
            | Effect::OpenStacks(_)
            | Effect::ShowNotice(_)
            | Effect::ActivateTab(_) => {}
        }
        Ok(())
    }

    /// A program that has exited is run again, with its own kernels.
    fn start_capture(&mut self, kernel_name: String, path: &Path) -> anyhow::Result<()> {
        let app_state = &mut self.app.app_state;
        let is_live = app_state.trace().is_busy();
        // The spec would pair the original source with the results of its replacement.
        anyhow::ensure!(
            !is_live || app_state.trace().latest_launch.replacement_paths.is_empty(),
            "cannot capture {kernel_name} while kernels are replaced; stop the program first"
        );
        let path = os::paths::resolve_path(Path::new(""), path);
        let directory =
            CaptureDirectory::create_directory(&path, OverwritePolicy::OwnOutput, Vec::new())?;
        if !is_live {
            let (mut launch, selectors) = (
                app_state.trace().latest_launch.clone(),
                app_state.trace().device_selectors.clone(),
            );
            launch.replacement_paths.clear();
            app_state.trace_mut().start_trace(launch, selectors, true)?;
        }
        let options = CaptureOptions {
            kernel_names: vec![kernel_name],
            ..CaptureOptions::default()
        };
        app_state
            .capture_mut()
            .start_capture(options, directory, is_live);
        Ok(())
    }

    fn save_compared_launch(&mut self, path: &Path) -> anyhow::Result<()> {
        let path = os::paths::resolve_path(Path::new(""), path);
        let directory =
            CaptureDirectory::create_directory(&path, OverwritePolicy::OwnOutput, Vec::new())?;
        if let Some(Ok(comparison)) = &mut self.app.app_state.compare_mut().state.comparison {
            let spec_path = comparison.save_launch(&directory)?;
            self.app.watch_path(&spec_path);
        }
        Ok(())
    }

    /// Watches the spec of a kernel file, which is written first unless it exists.
    fn write_spec(&mut self, source_path: &Path) -> anyhow::Result<()> {
        let spec_path = source_path.with_extension("yaml");
        if spec_path.exists() {
            self.app.watch_path(&spec_path);
            return Ok(());
        }
        let file = self.app.app_state.builds().files.get(source_path);
        let sources = file.and_then(|file| file.sources.as_ref().ok());
        let source = sources.and_then(|sources| sources.first()).cloned();
        let source = source.with_context(|| format!("cannot read {}", source_path.display()))?;
        let request = InitRequest {
            source,
            kernel_name: None,
        };
        self.app.app_state.profiles_mut().write_new_spec(request);
        self.app.show_notice(format!(
            "Compiling {} for its signature.",
            source_path.display()
        ));
        Ok(())
    }

    fn save_outputs(
        &mut self,
        spec_path: &Path,
        key: DeviceKey,
        directory: &Path,
    ) -> anyhow::Result<()> {
        let app_state = &mut self.app.app_state;
        let version = app_state.profiles().specs[spec_path]
            .current_version
            .clone()?;
        let devices = app_state
            .profiles()
            .list_allowed_devices(app_state.inventory(), spec_path);
        let device = devices
            .into_iter()
            .find(|device| device.key == key)
            .cloned();
        let device = device.context("this spec is not allowed to run on GPUs yet")?;
        let check_path = |path: &Path| -> anyhow::Result<_> {
            let (policy, inputs) = (OverwritePolicy::OwnOutput, &version.spec.input_paths);
            Ok(OutputFile::from_checked_path(
                path,
                OutputProducer::Profile,
                policy,
                inputs,
            )?)
        };
        let directory = os::paths::resolve_path(Path::new(""), directory);
        let destinations =
            OutputDestinations::prepare_files(&directory, &device.id, &version.plan, check_path)?;
        app_state
            .profiles_mut()
            .save_outputs(version, &device, destinations);
        Ok(())
    }

    /// Shows the results of the tasks that the two functions above have started.
    pub(super) fn show_profile_task_results(&mut self) {
        while let Some(result) = self.app.app_state.profiles_mut().tasks.new_specs.pop() {
            match result {
                Ok(path) => {
                    self.app.show_notice(format!("Wrote {}.", path.display()));
                    self.app.watch_path(&path);
                }
                Err(error) => self.app.show_notice(error.to_string()),
            }
        }
        while let Some(result) = self.app.app_state.profiles_mut().tasks.saved_outputs.pop() {
            self.app.show_notice(match result {
                Ok(paths) => {
                    let names = paths.iter().map(|path| path.display().to_string());
                    format!("Wrote {}.", Vec::from_iter(names).join(", "))
                }
                Err(error) => error.to_string(),
            });
        }
    }

    fn copy_text(&mut self, content: &str) -> anyhow::Result<()> {
        terminal::copy_to_clipboard(content)?;
        self.app.show_notice(format!(
            "Copied {} to the clipboard.",
            text::format_bytes(content.len() as u64)
        ));
        Ok(())
    }

    fn suspend_process(&mut self) -> anyhow::Result<()> {
        let had_terminal = self.terminal.is_some();
        self.terminal = None;
        self.runtime.suspend_process();
        if had_terminal {
            self.terminal = Some(TerminalGuard::enter(self.settings.is_mouse_enabled)?);
        }
        Ok(())
    }

    /// Checks every path before it writes any file.
    fn write_files(&mut self, files: &[(PathBuf, Vec<u8>)]) -> anyhow::Result<()> {
        let producer = match self.app.active_tab {
            _ if let Some(view) = &self.app.stack_view => view.get_producer(),
            Tab::Compare => OutputProducer::Compare,
            Tab::Trace => OutputProducer::Trace,
            _ => OutputProducer::Profile,
        };
        let outputs = files
            .iter()
            .map(|(path, _)| self.check_output_path(path, producer))
            .collect::<anyhow::Result<Vec<_>>>()?;
        for (output, (_, content)) in outputs.iter().zip(files) {
            output.write(content)?;
        }
        let names: Vec<String> = files
            .iter()
            .map(|(path, _)| path.display().to_string())
            .collect();
        self.app
            .show_notice(format!("Wrote {}.", names.join(" and ")));
        Ok(())
    }

    fn write_bug_report(&mut self, source_path: &Path, output_path: &Path) -> anyhow::Result<()> {
        let app_state = &self.app.app_state;
        // The Profile screen reports the launch whose diagnosis it shows.
        let reduction = app_state.reductions().latest_reduction.as_ref();
        let plan = reduction
            .filter(|_| self.app.active_tab == Tab::Profile)
            .and_then(|reduction| reduction.plan.as_ref());
        let markdown = crate::reduce::report::format_bug_report(
            source_path,
            plan,
            app_state.builds(),
            app_state.reductions(),
            app_state.inventory(),
            &os::SystemIdentity::from_current_system(),
        )?;
        self.check_output_path(output_path, OutputProducer::Report)?
            .write(markdown.as_bytes())?;
        self.app.show_notice(format!(
            "Wrote {}. The report contains the source and -D values; review it before publishing.",
            output_path.display()
        ));
        Ok(())
    }

    /// The watched files, and what they depend on.
    fn list_input_paths(&self) -> Vec<PathBuf> {
        let app_state = &self.app.app_state;
        let sources = app_state
            .builds()
            .files
            .values()
            .flat_map(|file| file.sources.iter().flatten());
        let load_options = LoadOptions::new(app_state.builds(), app_state.profiles());
        let spec_inputs = app_state
            .profiles()
            .specs
            .keys()
            .flat_map(|path| load_options.list_input_paths(path, None));
        sources
            .flat_map(|source| source.iter_paths().cloned())
            .chain(spec_inputs)
            .collect()
    }

    /// Applies the overwrite checks to a `path` from a prompt.
    fn check_output_path(
        &self,
        path: &Path,
        producer: OutputProducer,
    ) -> anyhow::Result<OutputFile> {
        let output = OutputFile::from_checked_path(
            &os::paths::resolve_path(Path::new(""), path),
            producer,
            OverwritePolicy::OwnOutput,
            self.list_input_paths(),
        )?;
        // A terminal would corrupt the screen, and a pipe with no reader would block the loop.
        anyhow::ensure!(
            output.is_rewritable(),
            "{}: not a regular file",
            path.display()
        );
        Ok(output)
    }

    /// The event loop keeps running, so files saved in the editor are built before it closes.
    fn open_editor(&mut self, path: &Path, line_number: u32) -> anyhow::Result<()> {
        let mut command =
            terminal::build_editor_command(path, line_number, |name| std::env::var(name).ok())?;
        self.terminal = None;
        self.spawn_task(move || {
            let result = command.status().with_context(|| {
                let program = command.get_program().display();
                format!("cannot run {program}; set EDITOR to your editor")
            });
            LoopMessage::EditorClosed(result.map(|_exit_status| ()))
        });
        Ok(())
    }

    fn spawn_task(&self, task: impl FnOnce() -> LoopMessage + Send + 'static) {
        let sender = self.message_sender.clone();
        std::thread::spawn(move || {
            let _ = sender.send(task());
        });
    }
}
