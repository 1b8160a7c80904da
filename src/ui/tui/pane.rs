//! A scrolling list of blocks.
//!
//! Only the blocks in view are laid out, so a frame costs the same however long the list is. The pane
//! therefore never knows its total height. A position is an item and a row within that item, and scrolling
//! walks from item to item. Each item caches its rows until its block or its layout options change.

use ratatui::style::Modifier;

use super::block::{Block, LayoutOptions};
use super::markdown::Highlighter;
use super::text::{ColorRole, Row};

/// The highlighter and the settings that all panes use to lay out their blocks.
#[derive(Default)]
pub struct LayoutContext {
    pub highlighter: Highlighter,
    pub shows_thinking: bool,
    pub is_expanded: bool,
}

/// A list of blocks, with its scroll position and its selection.
#[derive(Default)]
pub struct Pane {
    items: Vec<Item>,
    /// The first row in view. If this is `None`, the view follows the end of the list.
    anchor: Option<Anchor>,
    /// The width and the height in the last frame.
    size: (usize, usize),
    /// For each row of the last frame, the index of the block that it belongs to.
    shown: Vec<usize>,
    /// The block that Enter folds or expands.
    pub selected: Option<usize>,
}

struct Item {
    block: Block,
    /// Whether an empty row comes before the block.
    has_gap: bool,
    /// Whether the block is expanded while the others are folded, or the other way round.
    is_flipped: bool,
    /// The cached rows, and the options that they were laid out with.
    layout: Option<(LayoutOptions, Vec<Row>)>,
}

/// A scroll position that points at the same line of text whatever the width.
#[derive(Clone, Copy, Default)]
struct Anchor {
    item: usize,
    /// The line within the item, counted before wrapping.
    line: usize,
    /// The number of wrapped rows between the start of that line and the position.
    wraps: usize,
}

/// The index of an item, and the index of a row within it.
type RowPosition = (usize, usize);

/// How far to scroll. A negative amount scrolls up.
#[derive(Clone, Copy)]
pub enum Scroll {
    Rows(isize),
    /// Scrolls by this many halves of the view.
    Halves(isize),
    Top,
    End,
}

impl Pane {
    /// Creates a pane that is scrolled to its top.
    pub fn of(blocks: impl IntoIterator<Item = Block>) -> Self {
        let mut pane = Self::default();
        pane.refill(blocks);
        pane
    }

    /// Replaces all blocks. The scroll position is kept, and a pane that has none goes to its top.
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

    /// Appends a block, and returns its index.
    pub fn push(&mut self, block: Block) -> usize {
        let earlier = self.blocks().rfind(|earlier| !matches!(earlier, Block::Thinking(_)));
        let has_gap = !self.is_empty() && !earlier.is_some_and(|earlier| block.attaches_to(earlier));
        self.items.push(Item { block, has_gap, is_flipped: false, layout: None });
        self.items.len() - 1
    }

    /// Returns a block for editing, and drops its cached rows.
    pub fn edit(&mut self, index: usize) -> Option<&mut Block> {
        let item = self.items.get_mut(index)?;
        item.layout = None;
        Some(&mut item.block)
    }

    /// Returns the rows in view, and whether more follow.
    pub fn view(&mut self, context: &mut LayoutContext, width: usize, height: usize) -> (Vec<Row>, bool) {
        self.size = (width, height);
        let top = self.top(context);
        let last_top = self.last_top(context);
        let mut rows = Vec::with_capacity(height);
        let mut skipped = top.1;
        self.shown.clear();
        for index in top.0..self.items.len() {
            let is_selected = self.selected == Some(index);
            let room = height - rows.len();
            if room == 0 {
                break;
            }
            let headline = usize::from(self.items[index].has_gap);
            let part =
                self.rows(index, context).iter().cloned().enumerate().skip(std::mem::take(&mut skipped));
            let mark =
                |(at, row): (usize, Row)| if is_selected && at == headline { highlighted(row) } else { row };
            rows.extend(part.take(room).map(mark));
            self.shown.resize(rows.len(), index);
        }
        (rows, top < last_top)
    }

    /// Returns the number of rows at this width. This lays out every block, so it is only for short panes.
    pub fn height(&mut self, context: &mut LayoutContext, width: usize) -> usize {
        self.size.0 = width;
        (0..self.items.len()).map(|index| self.rows(index, context).len()).sum()
    }

    pub fn scroll(&mut self, context: &mut LayoutContext, scroll: Scroll) {
        let top = self.top(context);
        let last_top = self.last_top(context);
        let position = match scroll {
            Scroll::Halves(halves) => {
                let rows = (self.size.1.saturating_sub(1) * halves.unsigned_abs() / 2).max(1);
                return self.scroll(context, Scroll::Rows(rows.cast_signed() * halves.signum()));
            }
            Scroll::Rows(rows @ ..0) => self.back(top, rows.unsigned_abs(), context),
            Scroll::Rows(rows) => self.forward(top, rows.unsigned_abs(), context),
            Scroll::Top => (0, 0),
            Scroll::End => last_top,
        };
        self.anchor = (position < last_top).then(|| self.anchor_at(position, context));
    }

    /// Returns whether the pane has more rows than the last frame could show.
    pub fn overflows(&mut self, context: &mut LayoutContext) -> bool {
        self.last_top(context) > (0, 0)
    }

    /// Scrolls to the end, and stays there as blocks are added.
    pub fn follow(&mut self) {
        self.anchor = None;
    }

    /// Selects the next block that can fold, beginning with the last one in view, and brings it into view.
    pub fn select(&mut self, context: &mut LayoutContext, is_forward: bool) {
        let can_fold = |index: &usize| self.items[*index].block.can_fold();
        let next = match self.selected.filter(|index| self.shown.contains(index)) {
            Some(index) if is_forward => (index + 1..self.items.len()).find(can_fold),
            Some(index) => (0..index).rfind(can_fold),
            None => (0..self.shown.last().map_or(0, |last| last + 1).min(self.items.len())).rfind(can_fold),
        };
        let Some(next) = next else { return };
        self.selected = Some(next);
        if !self.shown.iter().skip(1).any(|index| *index == next) {
            self.anchor = Some(self.anchor_at((next, 0), context));
            self.shown = vec![next];
        }
    }

    /// Folds or expands the selected block, or else the last one in view. What is being read stays where it is.
    pub fn toggle_fold(&mut self, context: &mut LayoutContext) {
        if self.selected.is_none_or(|index| !self.shown.contains(&index)) {
            self.select(context, false);
        }
        let Some(index) = self.selected else { return };
        let top = self.top(context);
        self.items[index].is_flipped = !self.items[index].is_flipped;
        // Following the end would push the start of a long output out of view.
        if self.anchor.is_some() || self.last_top(context) > (index, 0) {
            self.anchor = Some(self.anchor_at(top.min((index, 0)), context));
        }
    }

    /// Folds or expands the block at this row of the last frame.
    pub fn click(&mut self, context: &mut LayoutContext, row: usize) {
        self.selected = self.shown.get(row).copied().filter(|index| self.items[*index].block.can_fold());
        if self.selected.is_some() {
            self.toggle_fold(context);
        }
        self.selected = None;
    }

    /// Returns an item's rows, and lays it out first unless they are cached.
    fn rows(&mut self, index: usize, context: &mut LayoutContext) -> &[Row] {
        let Some(Item { block, has_gap, is_flipped, layout }) = self.items.get_mut(index) else { return &[] };
        let is_expanded = context.is_expanded != *is_flipped;
        let options =
            LayoutOptions { width: self.size.0.max(4), shows_thinking: context.shows_thinking, is_expanded };
        if layout.as_ref().is_some_and(|(cached, _)| *cached != options) {
            *layout = None;
        }
        let (_, rows) = layout.get_or_insert_with(|| {
            let mut rows = block.rows(options, &mut context.highlighter);
            if *has_gap && !rows.is_empty() {
                rows.insert(0, Row::default());
            }
            (options, rows)
        });
        rows
    }

    /// Returns the position of the first row in view.
    fn top(&mut self, context: &mut LayoutContext) -> RowPosition {
        let last_top = self.last_top(context);
        let Some(Anchor { item, line, wraps }) = self.anchor else { return last_top };
        let rows = self.rows(item, context);
        let starts = rows.iter().enumerate().filter(|(_, row)| !row.is_wrapped);
        let start = starts.take(line + 1).last().map_or(0, |(at, _)| at);
        let wraps = rows.iter().skip(start + 1).take(wraps).take_while(|row| row.is_wrapped).count();
        self.forward((item, start + wraps), 0, context).min(last_top)
    }

    /// Returns the position of the first row in view when the pane is scrolled to its end.
    fn last_top(&mut self, context: &mut LayoutContext) -> RowPosition {
        self.back((self.items.len(), 0), self.size.1, context)
    }

    fn anchor_at(&mut self, (item, row): RowPosition, context: &mut LayoutContext) -> Anchor {
        let rows = self.rows(item, context);
        let upto = &rows[..rows.len().min(row + 1)];
        let line = upto.iter().filter(|row| !row.is_wrapped).count().saturating_sub(1);
        Anchor { item, line, wraps: upto.iter().rev().take_while(|row| row.is_wrapped).count() }
    }

    /// Returns the position that is `distance` rows above the given one, or the start of the list.
    fn back(
        &mut self,
        (mut item, mut row): RowPosition,
        mut distance: usize,
        context: &mut LayoutContext,
    ) -> RowPosition {
        while distance > row && item > 0 {
            distance -= row;
            item -= 1;
            row = self.rows(item, context).len();
        }
        self.forward((item, row.saturating_sub(distance)), 0, context)
    }

    /// Returns the position that is `distance` rows below the given one.
    fn forward(
        &mut self,
        (mut item, row): RowPosition,
        distance: usize,
        context: &mut LayoutContext,
    ) -> RowPosition {
        let mut row = row + distance;
        while item < self.items.len() && row >= self.rows(item, context).len() {
            row -= self.rows(item, context).len();
            item += 1;
        }
        (item, row)
    }
}

/// Marks a row as the one that the keys act on. It uses reverse video, which shows without colour too.
pub fn highlighted(row: Row) -> Row {
    Row::of(ColorRole::Accent, &row.text()).modified(Modifier::REVERSED)
}
