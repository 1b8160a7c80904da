//! Reads and writes the settings in one of git's configuration files.

use std::path::Path;

use crate::workspace::ignored::read_text;

/// One value in a configuration file.
#[derive(Clone, Debug, PartialEq)]
pub struct Setting {
    /// The section's name. It is in lower case, as is `name`.
    pub section: String,
    pub subsection: Option<String>,
    pub name: String,
    pub value: String,
}

/// All the settings of one file.
#[derive(Default, PartialEq)]
pub struct Settings(pub Vec<Setting>);

impl Setting {
    /// Returns the section and the name without the subsection, as in `remote.url`.
    pub fn key(&self) -> String {
        format!("{}.{}", self.section, self.name)
    }
}

impl Settings {
    /// Reads a file. The result is empty if the file is missing or not valid.
    pub fn read(file: &Path) -> Self {
        Self::parse(read_text(file).as_bytes()).unwrap_or_default()
    }

    /// Parses a file's text, or returns `None` if it is not valid. Files that it includes are not read.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let source = gix_config::file::Metadata::api();
        let file = gix_config::File::from_bytes_no_includes(text, source, Default::default()).ok()?;
        let mut settings = Vec::new();
        for section in file.sections() {
            let mut names: Vec<String> = section.value_names().map(|name| name.to_lowercase()).collect();
            names.sort();
            names.dedup();
            for name in names {
                let mut values: Vec<String> = section.values(&name).iter().map(ToString::to_string).collect();
                // A name with no equals sign is a switch that is on.
                if matches!(section.value_implicit(&name), Some(None)) {
                    values.retain(|value| !value.is_empty());
                    values.push("true".to_owned());
                }
                settings.extend(values.into_iter().map(|value| Setting {
                    section: section.header().name().to_string().to_lowercase(),
                    subsection: section.header().subsection_name().map(ToString::to_string),
                    name: name.clone(),
                    value,
                }));
            }
        }
        Some(Self(settings))
    }

    /// Returns the values of this [key](Setting::key), from all subsections.
    pub fn all(&self, key: &str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |setting| setting.key() == key).map(|setting| setting.value.as_str())
    }

    /// Returns the last value of this key, which is the one that git uses.
    pub fn last(&self, key: &str) -> Option<&str> {
        self.all(key).last()
    }

    /// Returns the text of a file with these settings.
    pub fn to_text(&self) -> String {
        let escape = |text: &str| text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        let mut text = String::new();
        let mut last_header = String::new();
        for Setting { section, subsection, name, value } in &self.0 {
            let header = match subsection {
                Some(subsection) => format!("[{section} \"{}\"]\n", escape(subsection)),
                None => format!("[{section}]\n"),
            };
            if header != last_header {
                text += &header;
                last_header = header;
            }
            text += &format!("\t{name} = \"{}\"\n", escape(value));
        }
        text
    }
}
