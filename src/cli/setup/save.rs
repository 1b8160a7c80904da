//! Writes what setup has settled on, readable by the user alone.

use std::path::Path;
use std::{fs, io};

use secrecy::ExposeSecret;

use crate::cli::{Context, Error, Result};
use crate::config::{ConfigEdit, Connection, Flags, Home, Sources, Warnings};
use crate::documents::TextFile;
use crate::sandbox::write_privately;
use crate::ui::{self, Tone};

pub fn save(context: &Context, draft: &ConfigEdit) -> Result<()> {
    let (config, model) = (context.home.config_file(), &draft.connection.model);
    let mut lines =
        vec![format!("Saved {} on {} in {}.", model.name, model.provider.name(), config.display())];
    if !draft.dropped.is_empty() {
        lines.push(format!(
            "These belonged to the earlier server, and are removed: {}.",
            draft.dropped.join(", ")
        ));
    }
    if draft.needs_backup {
        // It may hold the only copy of a key, so no later setup overwrites it.
        let mut names = (1..).map(|number| config.with_extension(format!("json.{number}.bak")));
        let backup = names.find(|path| !path.exists()).unwrap_or_default();
        write(&backup, &fs::read(&config)?)?;
        lines.push(format!("The earlier settings are in {}.", backup.display()));
    }
    if let Some((path, key)) = &draft.key_file {
        write(path, key.expose_secret().as_bytes())?;
        lines.push(format!("The key is in {}, which only you can read.", path.display()));
    } else if let Some(source) = model.key_source() {
        lines.push(format!("The key is read from {source}."));
    }
    write_settings(&config, &draft.text)?;
    ui::print(&ui::sanitize(&lines.join("\n")))?;

    let here = context.current_folder()?;
    let in_force = Connection::load(
        Sources { env: &context.env, home: &context.home, workspace: &here, flags: &Flags::default() },
        &mut Warnings::default(),
    );
    let key_file = draft.key_file.as_ref().map(|(path, _)| path.display().to_string());
    let saved = (&model.name, model.provider, model.origin(), key_file.as_deref().or(model.key_source()));
    if !in_force.is_ok_and(|Connection { model, .. }| {
        (&model.name, model.provider, model.origin(), model.key_source()) == saved
    }) {
        let warning = "a HAKASE_ variable or this folder's config.json overrides these settings; `hakase doctor` shows what is used";
        ui::say(&context.env, Tone::Warning, "warning:", warning);
    }
    Ok(())
}

/// The file keeps its encoding, its byte order mark and its line ends.
pub fn write_settings(file: &Path, text: &str) -> Result<()> {
    let unchanged = |problem: &dyn std::fmt::Display| {
        Error::Failed(format!("{} was not changed: {problem}", file.display()))
    };
    let old = match fs::read(file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        old => old.map_err(|error| unchanged(&error))?,
    };
    let old = TextFile::decode(&old).map_err(|problem| unchanged(&problem))?;
    let new = old.update(text).map_err(|problem| unchanged(&problem))?;
    // People keep such a file elsewhere and link to it.
    write(&file.canonicalize().unwrap_or(file.to_owned()), &new)
}

fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    let written: io::Result<()> =
        Home::create_private(path.parent().unwrap_or(path)).and_then(|()| write_privately(path, bytes));
    written.map_err(|error| Error::Failed(format!("{} cannot be written: {error}", path.display())))
}
