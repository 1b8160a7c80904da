//! Shows charts in the transcript, on terminals that can draw images.
//!
//! A picture's block is laid out as rows of *markers*: private-use characters that say which picture and which of its
//! rows a cell belongs to. They scroll, are clipped and are covered like any text. Before a frame is sent, the markers
//! are replaced by spaces, and the terminal is told to draw each picture where its markers were.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use pulldown_cmark::{Event as MarkdownEvent, Parser, Tag};
use ratatui::buffer::Buffer;

use super::app::App;
use super::block::{Block, indent};
use super::protocol::{Picture, UiRequest};
use super::session_view::SessionView;
use super::text::{ColorRole, Row};
use crate::config::Environment;
use crate::messages::{AgentId, ChangeKind, Event, EventKind};

const FIRST_MARKER: u32 = 0xf_0000;
const MAX_ROWS: usize = 16;
/// A cell is about twice as high as it is wide.
const CELL_ASPECT: usize = 2;
/// Only this many of the latest pictures are held in memory.
const MAX_LOADED: usize = 20;
const MAX_PER_EVENT: usize = 4;
/// The markers can tell this many pictures apart.
const MAX_PICTURES: usize = 4_000;
const KITTY_CHUNK_BYTES: usize = 4_096;

#[derive(Clone, Copy, PartialEq)]
enum Protocol {
    Kitty,
    Iterm,
}

/// The pictures of the session that is shown. Each has a number, which is its index here.
#[derive(Default)]
pub struct Pictures {
    protocol: Option<Protocol>,
    all: Vec<Chart>,
    placements: Vec<Placement>,
}

struct Chart {
    path: String,
    /// The index of the agent, and of the block in its transcript.
    place: (usize, usize),
    is_requested: bool,
    picture: Option<Picture>,
    /// Whether a kitty terminal has the image's data.
    is_transmitted: bool,
}

/// The visible part of a picture in one frame.
#[derive(Clone, Copy, PartialEq)]
struct Placement {
    number: usize,
    x: u16,
    y: u16,
    columns: usize,
    first_row: usize,
    rows: usize,
}

/// Returns the columns and rows that a picture takes in a pane of this width.
fn cells_of((width, height): (u32, u32), room: usize) -> (usize, usize) {
    let width = width.max(1) as usize * CELL_ASPECT;
    let height = height.max(1) as usize;
    let columns = (MAX_ROWS * width / height).clamp(1, room.max(1));
    (columns, (columns * height).div_ceil(width).clamp(1, MAX_ROWS))
}

/// Lays out the block of a picture that has this size in pixels.
pub fn rows(number: usize, size: (u32, u32), width: usize) -> Vec<Row> {
    let (columns, rows) = cells_of(size, width.saturating_sub(2));
    let markers = (0..rows).filter_map(|row| char::from_u32(FIRST_MARKER + (number * MAX_ROWS + row) as u32));
    markers.map(|marker| indent(2).and(ColorRole::Plain, &marker.to_string().repeat(columns))).collect()
}

impl Pictures {
    /// Tells from the environment whether the terminal draws images. A multiplexer would not pass them on.
    pub fn new(env: &Environment) -> Self {
        let is = |name: &str, values: &[&str]| env.get(name).is_some_and(|value| values.contains(&value));
        let protocol = if ["TMUX", "STY", "ZELLIJ"].iter().any(|name| env.get(name).is_some()) {
            None
        } else if is("TERM", &["xterm-kitty", "xterm-ghostty"]) || is("TERM_PROGRAM", &["ghostty"]) {
            Some(Protocol::Kitty)
        } else {
            (is("TERM_PROGRAM", &["iTerm.app", "WezTerm"]) || is("LC_TERMINAL", &["iTerm2"]))
                .then_some(Protocol::Iterm)
        };
        Self { protocol, ..Self::default() }
    }

    pub fn clear(&mut self) {
        self.all.clear();
    }

    /// Notes that the screen has been cleared, so that everything must be sent again.
    pub fn forget_screen(&mut self) {
        self.placements.clear();
        self.all.iter_mut().for_each(|entry| entry.is_transmitted = false);
    }

    /// Takes the markers out of a frame. Returns the escape sequences that draw the pictures, unless they stay as they are.
    pub fn place(&mut self, cells: &mut Buffer) -> Option<Redraw> {
        let protocol = self.protocol.filter(|_| !self.all.is_empty() || !self.placements.is_empty())?;
        let placements = self.take_markers(cells);
        if placements == self.placements {
            return None;
        }
        // iTerm2's images are part of the cells, so only drawing every cell again removes them.
        let needs_repaint = protocol == Protocol::Iterm && !self.placements.is_empty();
        let mut sequences = String::from("\x1b7");
        if protocol == Protocol::Kitty {
            sequences += "\x1b_Ga=d,d=a,q=2\x1b\\";
        }
        for placement in &placements {
            sequences += &format!("\x1b[{};{}H", placement.y + 1, placement.x + 1);
            sequences
                .extend(self.all.get_mut(placement.number).and_then(|entry| entry.draw(protocol, placement)));
        }
        self.placements = placements;
        Some(Redraw { sequences: sequences + "\x1b8", needs_repaint })
    }

    /// Returns where each picture shows. One that something covers in part is left out.
    fn take_markers(&self, cells: &mut Buffer) -> Vec<Placement> {
        let mut found: BTreeMap<usize, (Placement, usize)> = BTreeMap::new();
        for position in cells.area.positions() {
            let code = cells[position].symbol().chars().next().map_or(0, u32::from);
            let Some(index) = code
                .checked_sub(FIRST_MARKER)
                .map(|index| index as usize)
                .filter(|index| *index < self.all.len() * MAX_ROWS)
            else {
                continue;
            };
            cells[position].set_char(' ');
            let number = index / MAX_ROWS;
            let first = Placement {
                number,
                x: position.x,
                y: position.y,
                columns: 0,
                first_row: index % MAX_ROWS,
                rows: 0,
            };
            let (placement, count) = found.entry(number).or_insert((first, 0));
            placement.columns =
                placement.columns.max(usize::from(position.x.saturating_sub(placement.x)) + 1);
            placement.rows = usize::from(position.y - placement.y) + 1;
            *count += 1;
        }
        found
            .into_values()
            .filter(|(placement, count)| *count == placement.columns * placement.rows)
            .map(|(placement, _)| placement)
            .collect()
    }
}

/// What must be written after a frame, in order to move its pictures.
pub struct Redraw {
    pub sequences: String,
    pub needs_repaint: bool,
}

impl Chart {
    fn draw(&mut self, protocol: Protocol, placement: &Placement) -> Option<String> {
        let Picture { png, width, height } = self.picture.as_ref()?;
        let Placement { number, columns, first_row, rows, .. } = *placement;
        let all_rows = cells_of((*width, *height), columns).1;
        if protocol == Protocol::Iterm {
            // That protocol cannot crop, so a picture that is scrolled partly out of view is not drawn.
            let size = format!("size={};width={columns};height={rows}", png.len());
            return (rows >= all_rows).then(|| {
                format!(
                    "\x1b]1337;File=inline=1;{size};doNotMoveCursor=1:{}\x07",
                    BASE64_STANDARD.encode(png)
                )
            });
        }
        let id = number + 1;
        let mut text = String::new();
        if !std::mem::replace(&mut self.is_transmitted, true) {
            let mut chunks = png.chunks(KITTY_CHUNK_BYTES / 4 * 3).peekable();
            let mut keys = format!("a=t,f=100,i={id},");
            while let Some(chunk) = chunks.next() {
                let has_more = u8::from(chunks.peek().is_some());
                text += &format!(
                    "\x1b_G{}q=2,m={has_more};{}\x1b\\",
                    std::mem::take(&mut keys),
                    BASE64_STANDARD.encode(chunk)
                );
            }
        }
        let [top, tall] = [first_row, rows].map(|rows| rows * *height as usize / all_rows);
        Some(text + &format!("\x1b_Ga=p,i={id},y={top},h={tall},c={columns},r={rows},C=1,q=2\x1b\\"))
    }
}

impl App {
    /// Applies an event to the transcripts, and adds a block for each chart that it makes or shows.
    pub(super) fn apply_with_pictures(&mut self, event: Event) {
        let paths = if self.pictures.protocol.is_some() { charts_of(&event.kind) } else { Vec::new() };
        let agent = event.agent.clone().unwrap_or_else(AgentId::orchestrator);
        self.session_view.apply(event);
        let Some(agent) = self.session_view.agent_index(agent.as_str()) else { return };
        for (path, is_rewritten) in paths.into_iter().take(MAX_PER_EVENT) {
            let number = self.pictures.all.len();
            let is_repeated = self
                .pictures
                .all
                .iter()
                .rev()
                .take(MAX_PER_EVENT)
                .any(|entry| path == entry.path && entry.place.0 == agent);
            if number < MAX_PICTURES && (is_rewritten || !is_repeated) {
                let block = self.session_view.agents[agent].chat.push(Block::Picture(number, None));
                self.pictures.all.push(Chart {
                    path,
                    place: (agent, block),
                    is_requested: false,
                    picture: None,
                    is_transmitted: false,
                });
            }
        }
    }

    /// Asks the host for the latest pictures that it has not been asked for, and lets go of the older ones.
    pub(super) fn request_pictures(&mut self) {
        for (age, entry) in self.pictures.all.iter_mut().rev().enumerate() {
            if age < MAX_LOADED && !std::mem::replace(&mut entry.is_requested, true) {
                self.requests.push(UiRequest::Picture(entry.path.clone()));
            } else if age >= MAX_LOADED && entry.picture.take().is_some() {
                set_size(&mut self.session_view, entry.place, None);
            }
        }
    }

    /// Gives a picture that has arrived to the latest block that waits for it.
    pub(super) fn show_picture(&mut self, path: &str, picture: Option<Picture>) {
        let waits = |entry: &&mut Chart| entry.is_requested && entry.picture.is_none() && entry.path == path;
        if let Some(entry) = self.pictures.all.iter_mut().rfind(waits) {
            set_size(
                &mut self.session_view,
                entry.place,
                picture.as_ref().map(|picture| (picture.width, picture.height)),
            );
            entry.picture = picture;
        }
    }
}

fn set_size(view: &mut SessionView, (agent, block): (usize, usize), size: Option<(u32, u32)>) {
    if let Some(Block::Picture(_, shown)) =
        view.agents.get_mut(agent).and_then(|agent| agent.chat.edit(block))
    {
        *shown = size;
    }
}

/// Returns the images that an event refers to, each with whether it has just been written.
fn charts_of(event: &EventKind) -> Vec<(String, bool)> {
    let mut paths: Vec<(String, bool)> = match event {
        EventKind::ToolFinished { changes, .. } => changes
            .iter()
            .filter(|change| change.extent.kind != ChangeKind::Deleted)
            .map(|change| (change.path.clone(), true))
            .collect(),
        EventKind::Text { text } => Parser::new(text)
            .filter_map(|event| match event {
                MarkdownEvent::Start(Tag::Image { dest_url, .. }) => {
                    Some((dest_url.trim_start_matches("./").replace("%20", " "), false))
                }
                _ => None,
            })
            .collect(),
        _ => Vec::new(),
    };
    paths.retain(|(path, _)| {
        !path.contains("://")
            && [".png", ".jpg", ".jpeg", ".gif", ".webp"].iter().any(|end| path.to_lowercase().ends_with(end))
    });
    paths
}
