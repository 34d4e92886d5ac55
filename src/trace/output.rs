//! The captured terminal output of the traced program.

use std::collections::VecDeque;

const MAX_LINE_COUNT: usize = 100_000;
const MAX_TOTAL_BYTES: usize = 16 << 20;
/// A longer line is split.
const MAX_LINE_BYTES: usize = 4096;

#[derive(Debug, Default)]
pub struct ProgramOutput {
    lines: VecDeque<Vec<u8>>,
    total_bytes: usize,
    partial_line: Vec<u8>,
    /// Whether the last byte of `partial_line` was followed by a carriage return.
    has_carriage_return: bool,
    pub discarded_line_count: u64,
}

impl ProgramOutput {
    pub fn append_bytes(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            if byte == b'\n' || self.partial_line.len() == MAX_LINE_BYTES {
                self.finish_line();
            }
            match byte {
                b'\n' => {}
                b'\r' => self.has_carriage_return = true,
                // A progress bar overwrites its line.
                _ if self.has_carriage_return => {
                    self.partial_line = vec![byte];
                    self.has_carriage_return = false;
                }
                _ => self.partial_line.push(byte),
            }
        }
    }

    fn finish_line(&mut self) {
        let line = std::mem::take(&mut self.partial_line);
        self.has_carriage_return = false;
        self.total_bytes += line.len();
        self.lines.push_back(line);
        while self.lines.len() > MAX_LINE_COUNT || self.total_bytes > MAX_TOTAL_BYTES {
            self.total_bytes -= self.lines.pop_front().map_or(0, |line| line.len());
            self.discarded_line_count += 1;
        }
    }

    pub fn line_count(&self) -> usize {
        self.lines.len() + usize::from(!self.partial_line.is_empty())
    }

    /// Strips ANSI escape sequences.
    pub fn get_line(&self, index: usize) -> String {
        console::strip_ansi_codes(&String::from_utf8_lossy(
            self.lines.get(index).unwrap_or(&self.partial_line),
        ))
        .into()
    }

    pub fn lines(&self) -> impl Iterator<Item = String> {
        (0..self.line_count()).map(|index| self.get_line(index))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::make_proptest_config())]

        #[test]
        fn lines_are_independent_of_chunk_size(chunk_size in 1usize..20) {
            let mut output = ProgramOutput::default();
            let input = "é\r\n\r\n10%\r\x1b[1m99%\x1b[0m\r\nend";
            for chunk in input.as_bytes().chunks(chunk_size) {
                output.append_bytes(chunk);
            }
            prop_assert_eq!(output.lines().collect::<Vec<_>>(), ["é", "", "99%", "end"]);
        }
    }

    #[test]
    fn discards_oldest_lines_past_the_limit() {
        let mut output = ProgramOutput::default();
        for index in 0..MAX_LINE_COUNT + 5 {
            output.append_bytes(format!("{index}\n").as_bytes());
        }
        assert_eq!(
            (output.get_line(0), output.discarded_line_count),
            ("5".into(), 5)
        );
    }
}
