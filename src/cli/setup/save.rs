//! Writes the settings and the key, in files that only the user can read.

use std::path::Path;
use std::{fs, io};

use secrecy::ExposeSecret;

use crate::cli::{Context, Error, Result};
use crate::config::{ConfigEdit, Connection, Flags, Home, Sources, Warnings};
use crate::documents::TextFile;
use crate::sandbox::write_privately;
use crate::ui::{self, Tone};

/// Writes the edit, with a backup of the earlier settings, and says what it has written. It warns if other
/// settings override the new ones in this folder.
pub fn save(context: &Context, edit: &ConfigEdit) -> Result<()> {
    let config = context.home.config_file();
    let model = &edit.connection.model;
    let mut lines =
        vec![format!("Saved {} on {} in {}.", model.name, model.provider.name(), config.display())];
    if !edit.dropped.is_empty() {
        lines.push(format!(
            "These belonged to the earlier server, and are removed: {}.",
            edit.dropped.join(", ")
        ));
    }
    if edit.needs_backup {
        // A backup may hold the only copy of a key, so each one gets a new name.
        let mut names = (1..).map(|number| config.with_extension(format!("json.{number}.bak")));
        let backup = names.find(|path| !path.exists()).unwrap_or_default();
        write_private_file(&backup, &fs::read(&config)?)?;
        lines.push(format!("The earlier settings are in {}.", backup.display()));
    }
    if let Some((path, key)) = &edit.key_file {
        write_private_file(path, key.expose_secret().as_bytes())?;
        lines.push(format!("The key is in {}, which only you can read.", path.display()));
    } else if let Some(source) = model.key_source() {
        lines.push(format!("The key is read from {source}."));
    }
    write_settings(&config, &edit.text)?;
    ui::print(&ui::sanitize(&lines.join("\n")))?;

    let here = context.current_folder()?;
    let in_force = Connection::load(
        Sources { env: &context.env, home: &context.home, workspace: &here, flags: &Flags::default() },
        &mut Warnings::default(),
    );
    let key_file = edit.key_file.as_ref().map(|(path, _)| path.display().to_string());
    let saved = (&model.name, model.provider, model.origin(), key_file.as_deref().or(model.key_source()));
    if !in_force.is_ok_and(|Connection { model, .. }| {
        (&model.name, model.provider, model.origin(), model.key_source()) == saved
    }) {
        let warning = "a HAKASE_ variable or this folder's config.json overrides these settings; `hakase doctor` shows what is used";
        ui::print_labelled(&context.env, Tone::Warning, "warning:", warning);
    }
    Ok(())
}

/// Replaces the text of a settings file. The file keeps its encoding, its byte order mark and its line ends.
pub fn write_settings(file: &Path, text: &str) -> Result<()> {
    let not_changed = |problem: &dyn std::fmt::Display| {
        Error::Failed(format!("{} was not changed: {problem}", file.display()))
    };
    let old = match fs::read(file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        old => old.map_err(|error| not_changed(&error))?,
    };
    let old = TextFile::decode(&old).map_err(|problem| not_changed(&problem))?;
    let new = old.update(text).map_err(|problem| not_changed(&problem))?;
    // The file may be a symbolic link, which must stay one.
    write_private_file(&file.canonicalize().unwrap_or(file.to_owned()), &new)
}

pub fn write_private_file(path: &Path, bytes: &[u8]) -> Result<()> {
    let written: io::Result<()> =
        Home::create_private(path.parent().unwrap_or(path)).and_then(|()| write_privately(path, bytes));
    written.map_err(|error| Error::Failed(format!("{} cannot be written: {error}", path.display())))
}
