//! A list of blocks that scrolls. Only the blocks in view are laid out, so a frame costs the same at any length.

use ratatui::style::Modifier;

use super::block::{Block, Shape};
use super::markdown::Highlighter;
use super::text::{ColorRole, Row};

/// What all panes lay their blocks out with.
#[derive(Default)]
pub struct LayoutContext {
    pub highlighter: Highlighter,
    pub shows_thinking: bool,
    pub is_expanded: bool,
}

#[derive(Default)]
pub struct Pane {
    items: Vec<Item>,
    /// The first row in view. With none, the view follows the end.
    anchor: Option<Anchor>,
    /// Of the last frame.
    size: (usize, usize),
    /// The block of each row of the last frame.
    shown: Vec<usize>,
    /// The block that Enter folds or expands.
    pub selected: Option<usize>,
}

struct Item {
    block: Block,
    has_gap: bool,
    /// It is expanded while the others are folded, or the other way round.
    is_flipped: bool,
    layout: Option<(Shape, Vec<Row>)>,
}

/// A place that stays the same words at another width.
#[derive(Clone, Copy, Default)]
struct Anchor {
    item: usize,
    line: usize,
    wraps: usize,
}

/// An item, and a row of it.
type Place = (usize, usize);

#[derive(Clone, Copy)]
pub enum Scroll {
    Rows(isize),
    /// In halves of the view.
    Halves(isize),
    Top,
    End,
}

impl Pane {
    /// One that is read from its top.
    pub fn of(blocks: impl IntoIterator<Item = Block>) -> Self {
        let mut pane = Self::default();
        pane.refill(blocks);
        pane
    }

    pub fn refill(&mut self, blocks: impl IntoIterator<Item = Block>) {
        self.items.clear();
        self.anchor.get_or_insert_default();
        for block in blocks {
            self.push(block);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    pub fn blocks(&self) -> impl DoubleEndedIterator<Item = &Block> {
        self.items.iter().map(|item| &item.block)
    }

    /// Returns its index.
    pub fn push(&mut self, block: Block) -> usize {
        let earlier = self.blocks().rfind(|earlier| !matches!(earlier, Block::Thinking(_)));
        let has_gap = !self.is_empty() && !earlier.is_some_and(|earlier| block.clings_to(earlier));
        self.items.push(Item { block, has_gap, is_flipped: false, layout: None });
        self.items.len() - 1
    }

    pub fn edit(&mut self, index: usize) -> Option<&mut Block> {
        let item = self.items.get_mut(index)?;
        item.layout = None;
        Some(&mut item.block)
    }

    /// The rows in view, and whether more follow.
    pub fn view(&mut self, press: &mut LayoutContext, width: usize, height: usize) -> (Vec<Row>, bool) {
        self.size = (width, height);
        let (top, last_top) = (self.top(press), self.last_top(press));
        let (mut rows, mut skipped) = (Vec::with_capacity(height), top.1);
        self.shown.clear();
        for index in top.0..self.items.len() {
            let (is_selected, room) = (self.selected == Some(index), height - rows.len());
            if room == 0 {
                break;
            }
            let headline = usize::from(self.items[index].has_gap);
            let part = self.rows(index, press).iter().cloned().enumerate().skip(std::mem::take(&mut skipped));
            let mark =
                |(at, row): (usize, Row)| if is_selected && at == headline { highlighted(row) } else { row };
            rows.extend(part.take(room).map(mark));
            self.shown.resize(rows.len(), index);
        }
        (rows, top < last_top)
    }

    /// For a short pane: its rows at this width.
    pub fn height(&mut self, press: &mut LayoutContext, width: usize) -> usize {
        self.size.0 = width;
        (0..self.items.len()).map(|index| self.rows(index, press).len()).sum()
    }

    pub fn scroll(&mut self, press: &mut LayoutContext, scroll: Scroll) {
        let (top, last_top) = (self.top(press), self.last_top(press));
        let place = match scroll {
            Scroll::Halves(halves) => {
                let rows = (self.size.1.saturating_sub(1) * halves.unsigned_abs() / 2).max(1);
                return self.scroll(press, Scroll::Rows(rows.cast_signed() * halves.signum()));
            }
            Scroll::Rows(rows @ ..0) => self.back(top, rows.unsigned_abs(), press),
            Scroll::Rows(rows) => self.forward(top, rows.unsigned_abs(), press),
            Scroll::Top => (0, 0),
            Scroll::End => last_top,
        };
        self.anchor = (place < last_top).then(|| self.anchor_at(place, press));
    }

    pub fn overflows(&mut self, press: &mut LayoutContext) -> bool {
        self.last_top(press) > (0, 0)
    }

    pub fn follow(&mut self) {
        self.anchor = None;
    }

    /// Selects the next block that can fold, beginning with the last one in view, and brings it into view.
    pub fn select(&mut self, press: &mut LayoutContext, is_forward: bool) {
        let can_fold = |index: &usize| self.items[*index].block.can_fold();
        let next = match self.selected.filter(|index| self.shown.contains(index)) {
            Some(index) if is_forward => (index + 1..self.items.len()).find(can_fold),
            Some(index) => (0..index).rfind(can_fold),
            None => (0..self.shown.last().map_or(0, |last| last + 1).min(self.items.len())).rfind(can_fold),
        };
        let Some(next) = next else { return };
        self.selected = Some(next);
        if !self.shown.iter().skip(1).any(|index| *index == next) {
            self.anchor = Some(self.anchor_at((next, 0), press));
            self.shown = vec![next];
        }
    }

    /// Folds or expands the selected block, or else the last one in view. What is being read stays where it is.
    pub fn flip(&mut self, press: &mut LayoutContext) {
        if self.selected.is_none_or(|index| !self.shown.contains(&index)) {
            self.select(press, false);
        }
        let Some(index) = self.selected else { return };
        let top = self.top(press);
        self.items[index].is_flipped ^= true;
        // Following the end would push the start of a long output out of view.
        if self.anchor.is_some() || self.last_top(press) > (index, 0) {
            self.anchor = Some(self.anchor_at(top.min((index, 0)), press));
        }
    }

    /// A click on a row of the last frame.
    pub fn click(&mut self, press: &mut LayoutContext, row: usize) {
        self.selected = self.shown.get(row).copied().filter(|index| self.items[*index].block.can_fold());
        if self.selected.is_some() {
            self.flip(press);
        }
        self.selected = None;
    }

    fn rows(&mut self, index: usize, press: &mut LayoutContext) -> &[Row] {
        let Some(Item { block, has_gap, is_flipped, layout }) = self.items.get_mut(index) else { return &[] };
        let is_expanded = press.is_expanded != *is_flipped;
        let shape = Shape { width: self.size.0.max(4), shows_thinking: press.shows_thinking, is_expanded };
        layout.take_if(|(laid_for, _)| *laid_for != shape);
        let (_, rows) = layout.get_or_insert_with(|| {
            let mut rows = block.rows(shape, &mut press.highlighter);
            if *has_gap && !rows.is_empty() {
                rows.insert(0, Row::default());
            }
            (shape, rows)
        });
        rows
    }

    fn top(&mut self, press: &mut LayoutContext) -> Place {
        let last_top = self.last_top(press);
        let Some(Anchor { item, line, wraps }) = self.anchor else { return last_top };
        let rows = self.rows(item, press);
        let starts = rows.iter().enumerate().filter(|(_, row)| !row.is_wrapped);
        let start = starts.take(line + 1).last().map_or(0, |(at, _)| at);
        let wraps = rows.iter().skip(start + 1).take(wraps).take_while(|row| row.is_wrapped).count();
        self.forward((item, start + wraps), 0, press).min(last_top)
    }

    /// The top of the view when it shows the end.
    fn last_top(&mut self, press: &mut LayoutContext) -> Place {
        self.back((self.items.len(), 0), self.size.1, press)
    }

    fn anchor_at(&mut self, (item, row): Place, press: &mut LayoutContext) -> Anchor {
        let rows = self.rows(item, press);
        let upto = &rows[..rows.len().min(row + 1)];
        let line = upto.iter().filter(|row| !row.is_wrapped).count().saturating_sub(1);
        Anchor { item, line, wraps: upto.iter().rev().take_while(|row| row.is_wrapped).count() }
    }

    fn back(&mut self, (mut item, mut row): Place, mut distance: usize, press: &mut LayoutContext) -> Place {
        while distance > row && item > 0 {
            (distance, item) = (distance - row, item - 1);
            row = self.rows(item, press).len();
        }
        self.forward((item, row.saturating_sub(distance)), 0, press)
    }

    fn forward(&mut self, (mut item, row): Place, distance: usize, press: &mut LayoutContext) -> Place {
        let mut row = row + distance;
        while item < self.items.len() && row >= self.rows(item, press).len() {
            (row, item) = (row - self.rows(item, press).len(), item + 1);
        }
        (item, row)
    }
}

/// A row that the keys act on. It shows without colour too.
pub fn highlighted(row: Row) -> Row {
    Row::of(ColorRole::Accent, &row.text()).modified(Modifier::REVERSED)
}
