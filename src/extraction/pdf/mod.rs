//! Reads and renders PDF files.
//!
//! A PDF has no lines, paragraphs or tables, but only glyphs at positions. `segments` joins the glyphs into pieces of
//! text that have no wide gap in them, `cells` joins those within a border, and `layout` arranges them as lines and tables.

mod cells;
mod layout;
mod segments;

use std::panic::{AssertUnwindSafe, catch_unwind};

use hayro::hayro_interpret::{Context, InterpreterCache, InterpreterSettings, TransformExt, interpret_page};
use hayro::hayro_syntax::page::Page;
use hayro::hayro_syntax::{LoadPdfError, Pdf};
use hayro::kurbo::Rect;
use hayro::vello_cpu::color::palette::css::WHITE;
use hayro::{PixmapSettings, RenderCache, RenderSettings};

use self::segments::PageCollector;
use super::Unreadable;
use super::writer::{TextWriter, Written};

/// The longer side of a rendered page, in pixels. Small print is legible at this size, and every provider takes it.
const RENDERED_PIXELS: f32 = 1600.0;

/// The line that stands for the text of a scanned page begins like this.
pub const NO_TEXT: &str = "[This page has no text.";

pub fn write(bytes: Vec<u8>, out: &mut TextWriter) -> Written {
    let pdf = open(bytes)?;
    let cache = InterpreterCache::new();
    for (page, number) in pdf.pages().iter().zip(1..) {
        let mut collector = PageCollector::default();
        let is_whole = catch_unwind(AssertUnwindSafe(|| collect(page, &cache, &mut collector))).is_ok();
        out.section("page", if is_whole { "" } else { ", which could not be read to its end" })?;
        let hint = format!("vision with page={number} shows it");
        let picture_share = collector.picture_area / page_bounds(page).area();
        let segments = collector.into_segments();
        let letters =
            segments.iter().flat_map(|segment| segment.text.chars()).filter(|c| c.is_alphanumeric()).count();
        layout::write(segments, out)?;
        if letters == 0 {
            out.line(&format!("{NO_TEXT} It may be a scan or a picture; {hint}.]"))?;
        } else if picture_share > 0.5 && letters < 100 {
            out.line(&format!("[The rest of this page is a scan or a picture, with no text; {hint}.]"))?;
        }
    }
    Ok(())
}

/// Returns the page with this number as a PNG file.
pub fn render(bytes: Vec<u8>, number: usize) -> Result<Vec<u8>, Unreadable> {
    let pdf = open(bytes)?;
    let pages = pdf.pages();
    let page = number.checked_sub(1).and_then(|index| pages.get(index));
    let page =
        page.ok_or_else(|| Unreadable(format!("has no page {number}, since its last is {}", pages.len())))?;
    let (width, height) = page.render_dimensions();
    let scale = RENDERED_PIXELS / width.max(height);
    let size = PixmapSettings { x_scale: scale, y_scale: scale, bg_color: WHITE };
    let picture = hayro::render(
        page,
        &RenderCache::new(),
        &InterpreterSettings::default(),
        &RenderSettings::default(),
        &size,
    );
    picture.into_png().map_err(Unreadable::damaged)
}

fn open(bytes: Vec<u8>) -> Result<Pdf, Unreadable> {
    match Pdf::new(bytes) {
        Ok(pdf) if pdf.pages().is_empty() => Err(Unreadable::damaged("it has no pages")),
        Ok(pdf) => Ok(pdf),
        Err(LoadPdfError::Decryption(_)) => Err(Unreadable::encrypted()),
        Err(error) => Err(Unreadable::damaged(error)),
    }
}

/// Draws a page into the collector, upright and with its origin at the top left.
fn collect<'a>(page: &Page<'a>, cache: &InterpreterCache<'a>, collector: &mut PageCollector) {
    let upright = page.initial_transform(true).to_kurbo();
    let mut context =
        Context::new(upright, page_bounds(page), cache, page.xref(), InterpreterSettings::default());
    interpret_page(page, &mut context, collector);
}

fn page_bounds(page: &Page) -> Rect {
    let (width, height) = page.render_dimensions();
    Rect::new(0.0, 0.0, width.into(), height.into())
}
