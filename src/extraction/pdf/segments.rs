//! Collects the glyphs of a page, and joins them into segments. Distances are given in *ems*, which is the font's size.

use std::f64::consts::FRAC_PI_2;

use hayro::hayro_interpret::font::{Glyph, GlyphRun};
use hayro::hayro_interpret::hayro_cmap::BfString;
use hayro::hayro_interpret::{
    BlendMode, ClipPath, Device, DrawMode, DrawProps, Image, ImageDrawProps, SoftMask,
};
use hayro::kurbo::{Affine, BezPath, PathSeg, Point, Vec2};
use unicode_normalization::UnicodeNormalization;

use super::cells::Rules;
use crate::extraction::exponents::with_exponent_mark;

/// A glyph's own coordinates have this many units to an em.
const UNITS_PER_EM: f64 = 1000.0;
/// A wider gap between two glyphs is a space.
const WORD_GAP: f64 = 0.15;
/// A wider gap separates two segments.
const SEGMENT_GAP: f64 = 1.0;
/// A space that the file has set may be stretched this far in justified text.
const STRETCHED_SPACE: f64 = 1.6;

/// Text on one baseline with no wide gap in it, such as a line of a column or the contents of a cell.
#[derive(Clone, Debug, Default)]
pub struct Segment {
    pub text: String,
    pub left: f64,
    pub right: f64,
    /// The distance from the top of the page.
    pub baseline: f64,
    /// The font's size.
    pub size: f64,
    /// How many quarter turns the text is rotated by. Its coordinates are those of a page that is turned with it.
    pub turns: i32,
    /// Whether it has a border on all four sides.
    pub is_bordered: bool,
    /// For a cell whose lines were joined, how far below `baseline` the last line of its row stands.
    pub depth: f64,
    /// If the text ends with raised glyphs, the byte at which they begin, and their text without marks.
    pub raised: Option<(usize, String)>,
}

struct PlacedGlyph {
    shape: Segment,
    /// Whether it is the first glyph of an instruction that shows text.
    starts_run: bool,
}

#[derive(Default)]
pub struct PageCollector {
    glyphs: Vec<PlacedGlyph>,
    rules: Rules,
    pub picture_area: f64,
}

impl PageCollector {
    /// Returns the segments in the order in which they were drawn.
    pub fn into_segments(mut self) -> Vec<Segment> {
        self.rules.sort();
        let spaces = self.glyphs.iter().filter(|glyph| glyph.shape.text == " ").count();
        // TeX sets no spaces and only leaves gaps. Where spaces are set, a gap without one lies between two cells.
        let sets_spaces = spaces * 20 > self.glyphs.len();
        let mut segments: Vec<Segment> = Vec::new();
        let mut is_after_space = false;
        for PlacedGlyph { shape: glyph, starts_run } in &self.glyphs {
            if glyph.text.trim().is_empty() {
                is_after_space = true;
                continue;
            }
            let widest_gap = match (is_after_space, sets_spaces && *starts_run) {
                (true, _) => STRETCHED_SPACE,
                (false, true) => 2.0 * WORD_GAP,
                (false, false) => SEGMENT_GAP,
            };
            match segments.last_mut().filter(|last| self.continues(last, glyph, widest_gap)) {
                Some(last) => last.append(glyph, is_after_space),
                None => segments.push(glyph.clone()),
            }
            is_after_space = false;
        }
        // Some programs make text bold by drawing it twice.
        segments.dedup_by(|a, b| {
            a.text == b.text && (a.left - b.left).hypot(a.baseline - b.baseline) < WORD_GAP * a.size
        });
        self.rules.join_cells(segments)
    }

    fn continues(&self, last: &Segment, glyph: &Segment, widest_gap: f64) -> bool {
        let em = last.size.max(glyph.size);
        let gap = (glyph.left - last.right) / em;
        let widest_gap = if is_list_mark(&last.text) { 3.0 } else { widest_gap };
        let is_on_line = last.turns == glyph.turns && (glyph.baseline - last.baseline).abs() < em / 2.0;
        // An accent may be drawn back over its letter.
        is_on_line
            && (-0.8..widest_gap).contains(&gap)
            && !(gap > 0.05 && self.rules.has_one_between(last, glyph))
    }
}

impl Segment {
    /// Makes a segment from its left edge, its line and its text. Each character is five points wide.
    #[cfg(test)]
    pub fn for_test((left, line, text): &(u32, u32, &str)) -> Self {
        let left = f64::from(*left);
        let right = left + 5.0 * text.len() as f64;
        Self {
            text: (*text).to_owned(),
            left,
            right,
            baseline: f64::from(12 * line),
            size: 10.0,
            ..Self::default()
        }
    }

    fn append(&mut self, glyph: &Segment, is_after_space: bool) {
        if is_after_space || glyph.left - self.right > WORD_GAP * self.size {
            self.text.push(' ');
            self.raised = None;
        }
        let is_raised = self.baseline - glyph.baseline > self.size / 4.0;
        if is_raised {
            // The marks depend on the whole exponent, so it is written again with each of its glyphs.
            let (start, exponent) = self.raised.get_or_insert((self.text.len(), String::new()));
            *exponent += &glyph.text;
            self.text.truncate(*start);
            self.text += &with_exponent_mark(&self.text, exponent);
        } else {
            self.raised = None;
            self.text += &glyph.text;
        }
        self.right = self.right.max(glyph.right);
        if glyph.size > self.size {
            self.size = glyph.size;
            self.baseline = glyph.baseline;
        }
    }
}

/// Returns whether a text is a bullet or a number such as `2.` or `(b)`, which belongs with the words after it.
fn is_list_mark(text: &str) -> bool {
    let is_bullet = |c: char| "•◦▪■●○‣".contains(c) || ('\u{e000}'..='\u{f8ff}').contains(&c);
    text.len() <= 4
        && (text.chars().all(is_bullet)
            || (text.ends_with(['.', ')'])
                && text.chars().filter(char::is_ascii_alphanumeric).count() <= 2
                && !is_bracketed_number(text)))
}

/// Accounts write a negative amount in brackets.
fn is_bracketed_number(text: &str) -> bool {
    text.starts_with('(') && text.contains(char::is_numeric)
}

fn text_of(glyph: &Glyph) -> String {
    let text = match glyph.as_unicode() {
        Some(BfString::Char(character)) => character.to_string(),
        Some(BfString::String(text)) => text,
        None => char::REPLACEMENT_CHARACTER.to_string(),
    };
    let is_ligature = text.starts_with(|c| ('ﬀ'..='ﬆ').contains(&c));
    if is_ligature { text.nfkc().collect() } else { text }
}

impl Device<'_> for PageCollector {
    fn draw_glyph_run(&mut self, run: &GlyphRun<'_, '_>, props: DrawProps<'_>, _: &DrawMode) {
        for (index, glyph) in run.glyphs().iter().enumerate() {
            let transform = props.transform * glyph.transform();
            let turns =
                (((transform * Point::new(1.0, 0.0)) - transform * Point::ZERO).atan2() / FRAC_PI_2).round();
            let upright = Affine::rotate(-turns * FRAC_PI_2) * transform;
            let advance = match &**glyph {
                Glyph::Outline(outline) => outline.advance_width(),
                Glyph::Type3(drawn) => drawn.advance_width(),
            };
            let origin = upright * Point::ZERO;
            let at = |offset: Vec2| upright * offset.to_point();
            let shape = Segment {
                text: text_of(glyph),
                left: origin.x,
                right: at(Vec2::new(advance.map_or(UNITS_PER_EM / 2.0, f64::from), 0.0)).x,
                baseline: origin.y,
                size: at(Vec2::new(0.0, UNITS_PER_EM)).distance(origin).max(1.0),
                turns: (turns as i32).rem_euclid(4),
                ..Segment::default()
            };
            self.glyphs.push(PlacedGlyph { shape, starts_run: index == 0 });
        }
    }

    fn draw_path(&mut self, path: &BezPath, props: DrawProps<'_>, _: &DrawMode) {
        for piece in path.segments() {
            if let PathSeg::Line(line) = props.transform * piece {
                self.rules.add(line);
            }
        }
    }

    fn draw_image(&mut self, image: Image<'_, '_>, props: ImageDrawProps<'_>) {
        self.picture_area +=
            props.transform.determinant().abs() * f64::from(image.width()) * f64::from(image.height());
    }

    fn push_clip_path(&mut self, _: &ClipPath) {}

    fn push_transparency_group(&mut self, _: f32, _: Option<SoftMask<'_>>, _: BlendMode, _: bool, _: bool) {}

    fn pop_clip(&mut self) {}

    fn pop_transparency_group(&mut self) {}
}
