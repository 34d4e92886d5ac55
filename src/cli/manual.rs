//! `clscope completions` and `clscope man`, both generated from the argument definitions.

use std::path::PathBuf;

use anyhow::Context;
use clap::{Args, CommandFactory};
use clap_complete::Shell;

use super::destination::add_force_hint;
use super::{CliArguments, CommonOptions, output};
use crate::output::{OutputFile, OutputProducer};

#[derive(Args)]
pub struct CompletionsArguments {
    shell: Shell,
}

#[derive(Args)]
pub struct ManArguments {
    /// Write a page for each command into this directory, such as ~/.local/share/man/man1
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Overwrite files that are not manual pages of clscope
    #[arg(long, requires = "output")]
    pub force: bool,
}

pub fn print_completions(arguments: &CompletionsArguments) -> anyhow::Result<u8> {
    let mut script = Vec::new();
    clap_complete::generate(
        arguments.shell,
        &mut CliArguments::command(),
        "clscope",
        &mut script,
    );
    output::write_stdout(&String::from_utf8(script)?)?;
    Ok(0)
}

pub fn write_man_pages(
    arguments: &ManArguments,
    common_options: &CommonOptions,
) -> anyhow::Result<u8> {
    let Some(directory) = &arguments.output else {
        let mut page = Vec::new();
        clap_mangen::Man::new(CliArguments::command()).render(&mut page)?;
        output::write_stdout(&String::from_utf8(page)?)?;
        return Ok(0);
    };
    std::fs::create_dir_all(directory).with_context(|| directory.display().to_string())?;
    let mut root = CliArguments::command().disable_help_subcommand(true);
    root.build();
    let mut pending = vec![root];
    let mut pages = Vec::new();
    while let Some(command) = pending.pop() {
        pending.extend(command.get_subcommands().cloned());
        let page = clap_mangen::Man::new(command);
        let mut content = Vec::new();
        page.render(&mut content)?;
        let path = directory.join(page.get_filename());
        let file = OutputFile::from_checked_path(
            &path,
            OutputProducer::Man,
            common_options.overwrite_policy(),
            [""; 0],
        )
        .map_err(add_force_hint)?;
        pages.push((file, content));
    }
    for (file, content) in &pages {
        file.write(content)?;
    }
    Ok(0)
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    /// `tests/integration/manual.rs` also runs the examples that need no special hardware.
    #[test]
    fn parses_every_example_in_the_manual() {
        let root = PathBuf::from(env!("CARGO_MANIFEST_DIR"));
        let pages = std::fs::read_dir(root.join("docs"))
            .unwrap()
            .map(|entry| entry.unwrap().path());
        let invocation = regex::Regex::new(r"(?:^|[ (])(clscope(?: [^#&<>)\[]*)?)").unwrap();
        let mut example_count = 0;
        for page in pages
            .filter(|path| path.extension() == Some("md".as_ref()))
            .chain([root.join("README.md")])
        {
            let text = std::fs::read_to_string(&page).unwrap();
            let blocks = text
                .split("```sh\n")
                .skip(1)
                .filter_map(|block| block.split("```").next());
            for example in blocks
                .flat_map(str::lines)
                .flat_map(|line| invocation.captures_iter(line))
            {
                if let Err(error) = CliArguments::try_parse_from(shlex::split(&example[1]).unwrap())
                {
                    panic!("{}: {}: {error}", page.display(), &example[1]);
                }
                example_count += 1;
            }
        }
        assert!(example_count > 30);
    }
}
