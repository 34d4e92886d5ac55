//! A terminal emulator, with clipboard writes and synchronized output.

use base64::prelude::{BASE64_STANDARD, Engine};
use vt100::{Parser, Screen};

pub struct TerminalEmulator(Parser<EscapeSequenceState>);

/// The state of the escape sequences that vt100 does not implement.
#[derive(Default)]
struct EscapeSequenceState {
    /// The last OSC 52 payload, in Base64.
    clipboard_base64: Vec<u8>,
    /// The screen that stays visible during a synchronized update, which may span several reads.
    frozen_screen: Option<Screen>,
}

impl vt100::Callbacks for EscapeSequenceState {
    fn copy_to_clipboard(&mut self, _: &mut Screen, _: &[u8], data: &[u8]) {
        self.clipboard_base64 = data.into();
    }

    fn unhandled_csi(
        &mut self,
        screen: &mut Screen,
        prefix: Option<u8>,
        _: Option<u8>,
        parameters: &[&[u16]],
        final_byte: char,
    ) {
        if let (Some(b'?'), [[2026]], 'h' | 'l') = (prefix, parameters, final_byte) {
            self.frozen_screen = (final_byte == 'h').then(|| screen.clone());
        }
    }
}

impl TerminalEmulator {
    pub fn new(column_count: u16, row_count: u16) -> Self {
        let row_count = row_count.try_into().unwrap();
        let column_count = column_count.try_into().unwrap();
        Self(Parser::new_with_callbacks(
            row_count,
            column_count,
            0,
            EscapeSequenceState::default(),
        ))
    }

    pub fn process_output(&mut self, bytes: &[u8]) {
        self.0.process(bytes);
    }

    pub fn resize(&mut self, column_count: u16, row_count: u16) {
        self.0.screen_mut().set_size(
            row_count.try_into().unwrap(),
            column_count.try_into().unwrap(),
        );
    }

    pub fn visible_screen(&self) -> &Screen {
        self.0
            .callbacks()
            .frozen_screen
            .as_ref()
            .unwrap_or(self.0.screen())
    }

    pub fn render_text(&self) -> String {
        self.visible_screen()
            .rows(0, u16::MAX)
            .collect::<Vec<_>>()
            .join("\n")
    }

    pub fn clipboard(&self) -> String {
        String::from_utf8(
            BASE64_STANDARD
                .decode(&self.0.callbacks().clipboard_base64)
                .unwrap(),
        )
        .unwrap()
    }
}
