//! Maps a rendered frame to the user's theme and the terminal's capabilities, so that screens
//! depend on neither.

use std::collections::BTreeMap;

use ratatui::buffer::{Buffer, Cell};
use ratatui::style::{Color, Style};

use super::theme;
use crate::assets::{self, CONFIG_DIRECTORY};
use crate::config::{ColourMode, Settings};
use crate::{text, yaml};

const STYLE_ROLES: [(&str, Style); 6] = [
    ("accent", theme::ACCENT),
    ("heading", theme::HEADING),
    ("good", theme::SUCCESS),
    ("warning", theme::WARNING),
    ("bad", theme::ERROR),
    ("memory", theme::MEMORY),
];
/// Indexed by a bit mask of red, green and blue.
const BASIC_COLOURS: [Color; 8] = [
    Color::Black,
    Color::Red,
    Color::Green,
    Color::Yellow,
    Color::Blue,
    Color::Magenta,
    Color::Cyan,
    Color::Gray,
];
const SHADE_CHARACTERS: [char; 5] = [' ', '░', '▒', '▓', '█'];

pub struct ColorMapper {
    /// Pairs of a colour that screens draw with and the colour that is displayed.
    palette: Vec<(Color, Color)>,
    colour_mode: ColourMode,
    is_ascii: bool,
}

impl ColorMapper {
    pub fn new(settings: &Settings) -> anyhow::Result<Self> {
        let name = settings.theme_name.to_lowercase();
        let Some(content) = CONFIG_DIRECTORY
            .get_file(format!("themes/{name}.yaml"))
            .and_then(|file| file.contents_utf8())
        else {
            let choices = text::format_choices(&name, &assets::list_config_names("themes", "dark"));
            anyhow::bail!(
                "settings: unknown theme `{}`; {choices}",
                settings.theme_name
            );
        };
        let mut role_colours: BTreeMap<String, String> = yaml::parse_embedded(&name, content)?;
        role_colours.extend(settings.colour_overrides.clone());
        let entry = |(role, colour): (String, String)| {
            let Some((_, style)) = STYLE_ROLES
                .iter()
                .find(|(known_role, _)| *known_role == role)
            else {
                let choices = text::format_choices(&role, &STYLE_ROLES.map(|(name, _)| name));
                anyhow::bail!("settings: palette: unknown role `{role}`; {choices}");
            };
            let Ok(display_colour) = colour.parse() else {
                anyhow::bail!(
                    "settings: palette: {role}: `{colour}` is not a colour such as red, 208 \
                     or \"#ff8700\""
                );
            };
            Ok((style.fg.unwrap_or_default(), display_colour))
        };
        let colours = match settings.colour_mode {
            ColourMode::Auto if crossterm::style::Colored::ansi_color_disabled() => {
                ColourMode::None
            }
            ColourMode::Auto if crossterm::style::available_color_count() < 256 => {
                ColourMode::Ansi16
            }
            colours => colours,
        };
        crossterm::style::force_color_output(true);
        Ok(Self {
            palette: role_colours
                .into_iter()
                .map(entry)
                .collect::<Result<_, _>>()?,
            colour_mode: colours,
            is_ascii: settings.uses_ascii,
        })
    }

    pub fn apply_to_buffer(&self, buffer: &mut Buffer) {
        let is_limited = matches!(self.colour_mode, ColourMode::None | ColourMode::Ansi16);
        for cell in &mut buffer.content {
            if is_limited || self.is_ascii {
                replace_with_shade(cell);
            }
            cell.fg = self.map_colour(cell.fg);
            cell.bg = self.map_colour(cell.bg);
            if self.is_ascii && !cell.symbol().is_ascii() {
                let plain = cell.symbol().chars().next().map_or(' ', text::to_ascii);
                cell.set_char(plain);
            }
        }
    }

    fn map_colour(&self, source_colour: Color) -> Color {
        let colour = self
            .palette
            .iter()
            .find(|(from, _)| *from == source_colour)
            .map_or(source_colour, |(_, to)| *to);
        match (self.colour_mode, get_rgb_channels(colour)) {
            (ColourMode::None, _) => Color::Reset,
            (ColourMode::Ansi16, Some(channels)) => {
                let max_channel = channels.into_iter().max().unwrap_or(0);
                let bit = |index: usize| {
                    usize::from(max_channel > 64 && channels[index] > max_channel / 3 * 2) << index
                };
                BASIC_COLOURS[bit(0) | bit(1) | bit(2)]
            }
            _ => colour,
        }
    }
}

/// Replaces an image cell, which has two colours, with a shade character of the same lightness.
fn replace_with_shade(cell: &mut Cell) {
    if let ("▀", Some(upper), Some(lower)) = (
        cell.symbol(),
        get_rgb_channels(cell.fg),
        get_rgb_channels(cell.bg),
    ) {
        let lightness = |[red, green, blue]: [u8; 3]| {
            3 * usize::from(red) + 6 * usize::from(green) + usize::from(blue)
        };
        cell.reset();
        cell.set_char(
            SHADE_CHARACTERS
                [(lightness(upper) + lightness(lower)) * SHADE_CHARACTERS.len() / (2 * 2560)],
        );
    }
}

/// Returns the RGB channels of a colour that does not depend on the terminal's palette.
fn get_rgb_channels(colour: Color) -> Option<[u8; 3]> {
    match colour {
        Color::Rgb(red, green, blue) => Some([red, green, blue]),
        Color::Indexed(grey @ 232..) => Some([8 + 10 * (grey - 232); 3]),
        Color::Indexed(cube @ 16..) => Some(
            [36, 6, 1].map(|step| [0, 95, 135, 175, 215, 255][usize::from((cube - 16) / step % 6)]),
        ),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use ratatui::text::{Line, Span};

    use super::*;

    fn render_cells(
        modify_settings: impl FnOnce(&mut Settings),
    ) -> anyhow::Result<Vec<(String, Color)>> {
        let mut settings = Settings {
            colour_mode: ColourMode::Ansi256,
            ..Settings::load_defaults().unwrap()
        };
        modify_settings(&mut settings);
        let make_pixel_span = |level| {
            Span::styled(
                "▀",
                Style::new()
                    .fg(Color::Indexed(level))
                    .bg(Color::Indexed(level)),
            )
        };
        let mut buffer = Buffer::with_lines([Line::from(vec![
            Span::styled("✓", theme::WARNING),
            make_pixel_span(16),
            make_pixel_span(226),
        ])]);
        ColorMapper::new(&settings)?.apply_to_buffer(&mut buffer);
        Ok(buffer
            .content
            .iter()
            .map(|cell| (cell.symbol().into(), cell.fg))
            .collect())
    }

    #[test]
    fn theme_and_palette_override_role_colours() {
        assert_eq!(render_cells(|_| {}).unwrap()[0].1, Color::Yellow);
        assert_eq!(
            render_cells(|settings| settings.theme_name = "Light".into()).unwrap()[0].1,
            Color::Indexed(94)
        );
        let override_palette = |settings: &mut Settings| {
            settings
                .colour_overrides
                .insert("warning".into(), "#ff8700".into());
        };
        assert_eq!(
            render_cells(override_palette).unwrap()[0].1,
            Color::Rgb(255, 135, 0)
        );
    }

    #[test]
    fn images_fall_back_to_shades_and_ascii() {
        let plain = |symbols: [&str; 3]| {
            symbols
                .map(|symbol| (symbol.to_owned(), Color::Reset))
                .to_vec()
        };
        let monochrome = render_cells(|settings| settings.colour_mode = ColourMode::None);
        assert_eq!(monochrome.unwrap(), plain(["✓", " ", "█"]));
        let ascii = render_cells(|settings| {
            settings.colour_mode = ColourMode::None;
            settings.uses_ascii = true;
        });
        assert_eq!(ascii.unwrap(), plain(["+", " ", "#"]));
        let basic = render_cells(|settings| {
            settings.colour_mode = ColourMode::Ansi16;
            settings.theme_name = "light".into();
        });
        assert_eq!(basic.unwrap()[0].1, Color::Yellow);
    }

    #[test]
    fn rejects_unknown_themes_roles_and_colours() {
        assert!(
            render_cells(|settings| settings.theme_name = "lihgt".into())
                .unwrap_err()
                .to_string()
                .contains("did you mean `light`?")
        );
        let get_palette_error = |role: &str, colour: &str| {
            let palette = [(role.into(), colour.into())].into();
            render_cells(|settings| settings.colour_overrides = palette)
                .unwrap_err()
                .to_string()
        };
        assert!(get_palette_error("acent", "red").contains("did you mean `accent`?"));
        assert!(get_palette_error("accent", "#12").contains("`#12` is not a colour"));
    }
}
