//! Sends keys to an `App` and renders it to text.

use crossterm::event::{Event, KeyCode, KeyModifiers, MouseButton, MouseEvent, MouseEventKind};
use ratatui::Terminal;
use ratatui::backend::TestBackend;

use super::app::App;

pub fn press_keys(app: &mut App, keys: &str) {
    for key in keys.chars() {
        let code = match key {
            '\r' => KeyCode::Enter,
            '\x1b' => KeyCode::Esc,
            _ => KeyCode::Char(key),
        };
        app.handle_input(&Event::Key(code.into()));
        app.refresh_code_view();
    }
}

/// Sends a mouse event at the first occurrence of `target_text` in a window of the given size.
pub fn send_mouse_event(
    app: &mut App,
    (width, height): (u16, u16),
    target_text: &str,
    kind: MouseEventKind,
) {
    let screen = render_screen(app, width, height);
    let find_position = |(row, line): (u16, &str)| {
        let column = crate::text::measure_width(&line[..line.find(target_text)?]);
        Some((column as u16, row))
    };
    let position = (0..).zip(screen.lines()).find_map(find_position);
    let (column, row) = position.unwrap_or_else(|| panic!("no `{target_text}` in\n{screen}"));
    let modifiers = KeyModifiers::NONE;
    app.handle_input(&Event::Mouse(MouseEvent {
        kind,
        column,
        row,
        modifiers,
    }));
}

pub fn click_text(app: &mut App, window_size: (u16, u16), target_text: &str) {
    send_mouse_event(
        app,
        window_size,
        target_text,
        MouseEventKind::Down(MouseButton::Left),
    );
}

pub fn render_screen(app: &App, width: u16, height: u16) -> String {
    let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
    terminal.draw(|frame| app.draw(frame)).unwrap();
    super::terminal::buffer_to_text(terminal.backend().buffer())
}

/// Omits the header, which depends on the other screens' state.
pub fn render_body(app: &App, width: u16, height: u16) -> String {
    render_screen(app, width, height)
        .split_once('\n')
        .unwrap()
        .1
        .into()
}
