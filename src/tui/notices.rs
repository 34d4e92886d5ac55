//! The queue of notices. As many as fit are shown together, and none is removed before it has been
//! drawn.

use std::cell::Cell;
use std::time::{Duration, Instant};

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::widgets::{Clear, Paragraph};

use super::theme::{PLAIN, WARNING};
use super::widgets::{Lines, build_pane, render_wrapped};

const DISPLAY_DURATION: Duration = Duration::from_secs(12);
const MAX_VISIBLE_COUNT: usize = 4;

#[derive(Default)]
pub struct NoticeQueue {
    /// Oldest first.
    notices: Vec<Notice>,
}

struct Notice {
    message: String,
    first_drawn_at: Cell<Option<Instant>>,
}

impl Notice {
    fn is_expired(&self) -> bool {
        self.first_drawn_at
            .get()
            .is_some_and(|drawn_at| drawn_at.elapsed() >= DISPLAY_DURATION)
    }
}

impl NoticeQueue {
    /// A repeated notice is queued once.
    pub fn push(&mut self, text: String) {
        self.notices
            .retain(|notice| !notice.is_expired() && notice.message != text);
        self.notices.push(Notice {
            message: text,
            first_drawn_at: Cell::new(None),
        });
    }

    pub fn dismiss_visible(&mut self) {
        self.notices
            .retain(|notice| notice.first_drawn_at.get().is_none());
    }

    pub fn draw(&self, frame: &mut Frame, body: Rect) {
        let pending: Vec<&Notice> = self
            .notices
            .iter()
            .filter(|notice| !notice.is_expired())
            .collect();
        let mut lines = Lines::new();
        let mut visible_count = 0;
        for notice in pending.iter().take(MAX_VISIBLE_COUNT) {
            let notice_lines = render_wrapped(
                &notice.message,
                usize::from(body.width).saturating_sub(4),
                PLAIN,
            );
            if visible_count > 0 && lines.len() + notice_lines.len() > usize::from(body.height / 2)
            {
                break;
            }
            lines.extend(notice_lines);
            notice
                .first_drawn_at
                .update(|drawn_at| drawn_at.or_else(|| Some(Instant::now())));
            visible_count += 1;
        }
        let title = match pending.len() - visible_count {
            _ if pending.is_empty() => return,
            0 => "note".into(),
            queued_count => format!("note; any key shows {queued_count} more"),
        };
        let height = lines.len().saturating_add(2).min(body.height.into()) as u16;
        let area = Rect {
            y: body.bottom() - height,
            height,
            ..body
        };
        frame.render_widget(Clear, area);
        frame.render_widget(
            Paragraph::new(lines).block(build_pane(&title, false).border_style(WARNING)),
            area,
        );
    }
}

#[cfg(test)]
mod tests {
    use ratatui::Terminal;
    use ratatui::backend::TestBackend;

    use super::*;

    fn render_queue(queue: &NoticeQueue) -> String {
        let mut terminal = Terminal::new(TestBackend::new(50, 20)).unwrap();
        let frame = terminal
            .draw(|frame| queue.draw(frame, frame.area()))
            .unwrap();
        crate::tui::terminal::buffer_to_text(frame.buffer)
    }

    #[test]
    fn every_notice_is_drawn_before_it_is_dismissed() {
        let mut queue = NoticeQueue::default();
        for number in [1, 1, 2, 3, 4, 5, 6] {
            queue.push(format!("notice {number}"));
        }
        queue.dismiss_visible();
        let list_visible = |screen: &str| {
            Vec::from_iter((1..=6).filter(|number| screen.contains(&format!("notice {number}"))))
        };
        let screen = render_queue(&queue);
        assert!(
            list_visible(&screen) == [1, 2, 3, 4] && screen.contains("2 more"),
            "{screen}"
        );
        queue.dismiss_visible();
        assert_eq!(list_visible(&render_queue(&queue)), [5, 6]);
        queue.dismiss_visible();
        assert_eq!(render_queue(&queue).trim(), "");
    }
}
