//! Draws rows and boxes into a frame. Nothing is drawn outside the frame, however small it is.

use ratatui::buffer::Buffer;
use ratatui::layout::{Margin, Position, Rect};
use ratatui::widgets::{Block, BorderType, Clear, Widget};

use crate::ui::tui::text::{ColorRole, Row};
use crate::ui::tui::theme::Themes;

/// The frame that is being drawn.
pub struct Canvas {
    pub cells: Buffer,
    pub cursor: Option<Position>,
}

impl Canvas {
    /// Draws as many rows as fit, from the top of the area.
    pub fn rows(&mut self, themes: &Themes, area: Rect, rows: impl IntoIterator<Item = Row>) {
        let area = area.intersection(self.cells.area);
        for (row, y) in rows.into_iter().zip(area.top()..area.bottom()) {
            let mut x = area.x;
            for (style, text) in row.pieces {
                (x, _) = self.cells.set_stringn(x, y, text, (area.right() - x).into(), themes.style(style));
            }
        }
    }

    /// Draws an empty box with text in its top and bottom borders. Returns the area inside it.
    pub fn frame(&mut self, themes: &Themes, area: Rect, color: ColorRole, title: Row, footer: Row) -> Rect {
        let area = area.intersection(self.cells.area);
        Clear.render(area, &mut self.cells);
        let border =
            Block::bordered().border_type(BorderType::Rounded).border_style(themes.style(color.into()));
        border.render(area, &mut self.cells);
        let edges = area.inner(Margin::new(2, 0));
        for (label, y) in [(title, area.y), (footer, area.bottom().saturating_sub(1))] {
            if label.width() > 0 {
                let label = label.clipped(edges.width.saturating_sub(2).into());
                let label = Row::of(ColorRole::Plain, " ").then(label).and(ColorRole::Plain, " ");
                let place = Rect {
                    y,
                    height: edges.height.min(1),
                    width: edges.width.min(label.width() as u16),
                    ..edges
                };
                Clear.render(place, &mut self.cells);
                self.rows(themes, place, [label]);
            }
        }
        area.inner(Margin::new(2, 1))
    }

    /// Puts the cursor at this row and column of the area, or hides it if that lies outside.
    pub fn place_cursor(&mut self, area: Rect, row: usize, column: usize) {
        let cursor = Position::new(area.x.saturating_add(column as u16), area.y.saturating_add(row as u16));
        self.cursor = area.intersection(self.cells.area).contains(cursor).then_some(cursor);
    }
}

/// Cuts rows off the bottom of an area, and returns them.
pub fn take_bottom(area: &mut Rect, rows: usize) -> Rect {
    let height = rows.min(area.height.into()) as u16;
    area.height -= height;
    Rect { y: area.bottom(), height, ..*area }
}

/// Returns how many rows to skip so that row `index` is among the `height` rows that are shown.
pub fn skipped_to_show(index: usize, height: usize) -> usize {
    (index + 1).saturating_sub(height)
}
