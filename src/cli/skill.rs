//! `hakase skill`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use serde::Serialize;

use super::library::Library;
use super::{Context, Error, Result};
use crate::documents::front_matter::quote;
use crate::messages::CallId;
use crate::messages::text::{count, one_line};
use crate::sandbox::write_atomically;
use crate::skills::python::{REGISTRY, Registry};
use crate::skills::template::{Piece, Variables};
use crate::skills::{self, Scope, Skill, SkillCatalog, SkillPaths};
use crate::ui::{self, Palette, Tone};

const PLACEHOLDER: &str = "Say here what this skill does, and when to use it.";

#[derive(clap::Subcommand)]
pub enum SkillCommand {
    /// List the skills that are found from this folder, and the files that could not be used
    List {
        /// Print one JSON array
        #[arg(long)]
        json: bool,
    },
    /// Print a skill's instructions
    Show {
        /// The skill
        name: String,
    },
    /// Write a new skill to fill in
    Create(Create),
    /// Check skills strictly against the agentskills.io specification; exit 1 on a problem
    Validate {
        /// A skill's folder or file, or the name of one that is found from here
        #[arg(required = true, value_name = "DIR")]
        skills: Vec<PathBuf>,
    },
    /// Vouch for a skill as it is now, which lets its inline commands run
    Verify {
        /// The skill's name or folder
        name: String,
        /// Take that back
        #[arg(long)]
        revoke: bool,
    },
}

#[derive(clap::Args)]
pub struct Create {
    /// Lower-case letters and digits, with hyphens between the words
    name: String,
    /// The folder for the skill's folder [default: .agents/skills in the git root]
    #[arg(long)]
    dir: Option<PathBuf>,
    /// What it does, and when to use it
    #[arg(long, value_name = "TEXT")]
    description: Option<String>,
    /// Also write a script
    #[arg(long, value_parser = ["python"], ignore_case = true)]
    template: Option<String>,
    /// Replace the SKILL.md of a folder that exists
    #[arg(long)]
    force: bool,
}

#[derive(Serialize)]
struct Listed {
    name: String,
    description: String,
    path: PathBuf,
    /// `markdown` or `python`.
    kind: &'static str,
    scope: Scope,
    verified: bool,
}

impl SkillCommand {
    pub fn execute(self, context: &Context) -> Result {
        let library = Library::here(context)?;
        let places = library.places();
        match self {
            Self::List { json: false } => ui::print(&report(&library, context.palette()))?,
            Self::List { json: true } => {
                let catalog = places.discover();
                let (listed, remarks) = survey(&library, &places, &catalog);
                catalog.warnings().chain(remarks).for_each(|remark| context.warn(&remark));
                ui::print_json(&listed)?;
            }
            Self::Show { name } => {
                let skill = named(context, &places.discover(), &name)?.clone();
                let contents = places.open(&skill).map_err(Error::Failed)?;
                context.note(&format!("{}: {}", skill.path.display(), skill.about()));
                ui::print(&ui::sanitize(&contents.body))?;
            }
            Self::Create(create) => create.execute(context, &library)?,
            Self::Validate { skills } => return validate(context, &places, &skills),
            Self::Verify { name, revoke } => verify(context, &places, &name, revoke)?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// A table of the skills, and below it what is amiss.
pub fn report(library: &Library, palette: Palette) -> String {
    let places = library.places();
    let catalog = places.discover();
    let (listed, remarks) = survey(library, &places, &catalog);
    let row = |skill: &Listed| {
        let (tone, state) = match (skill.kind, skill.scope, skill.verified) {
            ("python", ..) => (Tone::Quiet, "python"),
            (_, Scope::Builtin, _) => (Tone::Quiet, "built in"),
            (_, _, true) => (Tone::Good, "verified"),
            (_, Scope::User, false) => (Tone::Quiet, "yours"),
            (_, Scope::Project, false) => (Tone::Warning, "unverified"),
        };
        let path = if skill.scope == Scope::Builtin { "-".to_owned() } else { library.show(&skill.path) };
        [
            (Tone::Name, skill.name.clone()),
            (tone, state.to_owned()),
            (Tone::Quiet, path),
            (Tone::Plain, one_line(&skill.description, 70)),
        ]
    };
    let table =
        ui::table(palette, ["NAME", "STATE", "PATH", "DESCRIPTION"], listed.iter().map(row).collect());
    let below =
        catalog.warnings().chain(remarks).map(|line| format!("\n{}", palette.paint(Tone::Warning, &line)));
    table + &below.collect::<String>()
}

fn survey(library: &Library, places: &SkillPaths, catalog: &SkillCatalog) -> (Vec<Listed>, Vec<String>) {
    let of_skill = |skill: &Skill| Listed {
        name: skill.name.clone(),
        description: skill.description.clone(),
        path: skill.path.clone(),
        kind: "markdown",
        scope: skill.scope,
        verified: places.is_verified(skill),
    };
    let hidden = |path: &Path, name: &str| {
        let winner = catalog.get(name).map(|winner| library.show(&winner.path)).unwrap_or_default();
        format!("{} is hidden by {winner}, which has the same name", library.show(path))
    };
    let undescribed =
        catalog.skills.iter().filter(|skill| skill.is_undescribed && skill.extent() != skill.path);
    let undescribed = undescribed.map(|skill| {
        format!("{} has no front matter, so its first paragraph describes it", library.show(&skill.path))
    });
    let shadowed = catalog
        .shadowed
        .iter()
        .filter(|skill| skill.scope != Scope::Builtin)
        .map(|skill| hidden(&skill.path, &skill.name));
    let mut remarks: Vec<String> = undescribed.chain(shadowed).collect();
    let (mut listed, workspace) =
        (Vec::from_iter(catalog.skills.iter().map(of_skill)), library.config.workspace());
    let registry = Registry::read(&workspace.join(REGISTRY))
        .map_err(|problem| remarks.push(problem))
        .unwrap_or_default();
    for module in registry.usable(workspace) {
        let (name, description, path) =
            (module.name.to_owned(), module.description.to_owned(), module.file(workspace));
        match catalog.covers(&module) {
            true => remarks.push(hidden(&path, &name)),
            false => listed.push(Listed {
                name,
                description,
                path,
                kind: "python",
                scope: Scope::Project,
                verified: false,
            }),
        }
    }
    (listed, remarks)
}

/// By its name, its folder or its file.
fn named<'a>(context: &Context, catalog: &'a SkillCatalog, name: &str) -> Result<&'a Skill> {
    let real = context.env.expand_tilde(name).canonicalize().ok();
    let is_there = |path: &Path| real.is_some() && path.canonicalize().ok() == real;
    let at_path = catalog
        .skills
        .iter()
        .chain(&catalog.shadowed)
        .find(|skill| is_there(skill.extent()) || is_there(&skill.path));
    at_path.map_or_else(|| catalog.find(name), Ok).map_err(Error::Usage)
}

fn validate(context: &Context, places: &SkillPaths, paths: &[PathBuf]) -> Result {
    let (palette, mut code) = (context.palette(), ExitCode::SUCCESS);
    for path in paths {
        let found = (!path.exists()).then(|| {
            places.discover().get(&path.to_string_lossy()).filter(|skill| places.open(skill).is_ok()).cloned()
        });
        let validation = skills::validate(found.flatten().as_ref().map_or(path, |skill| &skill.path));
        let file = validation.file.display();
        let line = |tone, text: &str| ui::print(&palette.paint(tone, &format!("{file}: {text}")));
        validation.problems.iter().try_for_each(|problem| line(Tone::Bad, problem))?;
        validation.advice.iter().try_for_each(|advice| line(Tone::Quiet, &format!("note: {advice}")))?;
        match validation.problems.is_empty() {
            true => line(Tone::Good, "valid")?,
            false => code = ExitCode::FAILURE,
        }
    }
    Ok(code)
}

fn verify(context: &Context, places: &SkillPaths, name: &str, revoke: bool) -> Result<()> {
    context.refuse_agents("skill verify")?;
    let catalog = places.discover();
    let skill = named(context, &catalog, name)?;
    let say = |text: String| Ok(ui::print(&ui::sanitize(&text))?);
    if skill.scope == Scope::Builtin {
        return say(format!("{} is built in, and needs no verifying.", skill.name));
    } else if revoke {
        places.revoke(skill);
        return say(format!("{} is not verified.", skill.name));
    }
    let contents = places.open(skill).map_err(Error::Failed)?;
    places.verify(skill, &contents).map_err(Error::Failed)?;
    let files = count(contents.files.len() + 1, "file");
    say(format!(
        "{} is verified until anything changes in {} ({files}).",
        skill.name,
        skill.extent().display()
    ))?;
    let variables = Variables { arguments: "", folder: skill.folder(), workspace: skill.folder() };
    variables.fill(&contents.body).into_iter().try_for_each(|piece| match piece {
        Piece::Command(command) => say(format!("  loading it runs: {command}")),
        Piece::Text(_) => Ok(()),
    })
}

impl Create {
    fn execute(self, context: &Context, library: &Library) -> Result<()> {
        let (name, script) = (&self.name, format!("scripts/{}.py", self.name));
        let description =
            self.description.as_deref().filter(|text| !text.trim().is_empty()).unwrap_or(PLACEHOLDER);
        let author = quote(context.env.get("USER").unwrap_or("unknown"));
        let more = format!("license: MIT\nmetadata:\n  author: {author}\n  version: \"0.1.0\"\n");
        let mut body = format!("# {name}\n\n{}", include_str!("templates/skill.md"));
        body.extend(self.template.as_ref().map(|_| {
            format!("\nRun `python3 \"$SKILL_DIR/{script}\" --help` to see what the script takes.")
        }));
        let text = skills::compose(name, description, &more, &body).map_err(Error::Usage)?;

        let place = self.dir.map_or_else(
            || library.config.root().join(".agents/skills"),
            |dir| library.config.workspace().join(dir),
        );
        let (folder, file) = (place.join(name), place.join(name).join("SKILL.md"));
        if folder.exists() && !self.force {
            return Err(Error::Failed(format!(
                "{} exists; --force replaces its SKILL.md",
                library.show(&folder)
            )));
        }
        let write = || {
            ["scripts", "references"].iter().try_for_each(|part| fs::create_dir_all(folder.join(part)))?;
            if self.template.is_some() && !folder.join(&script).exists() {
                write_atomically(
                    &folder.join(&script),
                    include_bytes!("templates/script.py"),
                    &CallId::random(),
                )?;
            }
            write_atomically(&file, text.as_bytes(), &CallId::random())
        };
        write().map_err(|error| {
            Error::Failed(format!("{} cannot be written: {error}", library.show(&folder)))
        })?;
        ui::print(&ui::sanitize(&format!("Created {}", library.show(&file))))?;
        if library
            .places()
            .discover()
            .get(name)
            .is_none_or(|found| found.path.canonicalize().ok() != file.canonicalize().ok())
        {
            context.note(
                "agents here will not find it, or will find another of that name first; see skill_dirs",
            );
        }
        Ok(())
    }
}
