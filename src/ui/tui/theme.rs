//! The colour themes, which are read from `themes.json`. No theme paints the background, so each has one set
//! of colours for dark terminals and one for light ones.

use std::collections::HashMap;

use ratatui::style::{Color, Modifier, Style};
use serde::Deserialize;

use super::text::{ColorRole, TextStyle};
use crate::config::Environment;

/// A named set of colours. Each colour is a number in the 256-colour palette, which every terminal in use
/// supports.
#[derive(Deserialize)]
pub struct Theme {
    pub name: String,
    pub about: String,
    /// The colours for a dark background.
    dark: HashMap<ColorRole, u8>,
    /// The colours for a light background.
    light: HashMap<ColorRole, u8>,
}

/// All themes, and which one is in use.
pub struct Themes {
    pub all: Vec<Theme>,
    chosen: usize,
    /// The index of the theme that is highlighted in the picker. It is used while the picker is open.
    pub preview: Option<usize>,
    /// Whether the terminal's background is light.
    pub is_light: bool,
    has_colour: bool,
}

impl Themes {
    pub fn new(env: &Environment) -> Self {
        // This guess is used until the terminal reports its background colour, which some never do.
        let background = env.get("COLORFGBG").and_then(|colours| colours.rsplit(';').next());
        Self {
            all: serde_json::from_str(include_str!("themes.json")).unwrap_or_default(),
            chosen: 0,
            preview: None,
            is_light: matches!(background, Some("7" | "15")),
            has_colour: env.get("NO_COLOR").is_none(),
        }
    }

    pub fn find(&self, name: &str) -> Option<usize> {
        self.all.iter().position(|theme| theme.name.eq_ignore_ascii_case(name.trim()))
    }

    pub fn is_chosen(&self, name: &str) -> bool {
        self.find(name) == Some(self.chosen)
    }

    /// Switches to the theme with this name. If there is none, the error lists the available themes.
    pub fn choose(&mut self, name: &str) -> Result<(), String> {
        let names = || self.all.iter().map(|theme| theme.name.as_str()).collect::<Vec<_>>().join(", ");
        self.chosen = self
            .find(name)
            .ok_or_else(|| format!("there is no theme \"{name}\"; choose from {}", names()))?;
        Ok(())
    }

    /// Returns the terminal style that the current theme gives to a text style.
    pub fn style(&self, TextStyle { color, modifier }: TextStyle) -> Style {
        let theme = self.all.get(self.preview.unwrap_or(self.chosen)).filter(|_| self.has_colour);
        let style = Style::new().add_modifier(modifier);
        match theme.and_then(|theme| if self.is_light { &theme.light } else { &theme.dark }.get(&color)) {
            Some(&colour) => style.fg(Color::Indexed(colour)),
            None if matches!(color, ColorRole::Muted | ColorRole::Rule) => style.add_modifier(Modifier::DIM),
            None => style,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns a colour's relative luminance, as WCAG defines it. This does not work for the first 16
    /// colours, which the user configures.
    fn luminance(colour: u8) -> f64 {
        let level = |step: u8| if step == 0 { 0 } else { 55 + 40 * step };
        let rgb = match colour {
            232.. => [8 + 10 * (colour - 232); 3],
            _ => [(colour - 16) / 36, (colour - 16) / 6 % 6, (colour - 16) % 6].map(level),
        };
        let linear = rgb.map(|value| ((f64::from(value) / 255.0 + 0.055) / 1.055).powf(2.4));
        0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]
    }

    #[test]
    fn every_text_colour_can_be_read_on_its_background() {
        let themes: Vec<Theme> = serde_json::from_str(include_str!("themes.json")).unwrap();
        assert!(themes.len() >= 4);
        for theme in themes {
            for (colours, background) in [(&theme.dark, luminance(234)), (&theme.light, luminance(231))] {
                for (color, &colour) in
                    colours.iter().filter(|(color, colour)| **color != ColorRole::Rule && **colour >= 16)
                {
                    let a = luminance(colour) + 0.05;
                    let b = background + 0.05;
                    assert!(a.max(b) / a.min(b) >= 4.4, "{}: {color:?} {colour}", theme.name);
                }
            }
        }
    }
}
