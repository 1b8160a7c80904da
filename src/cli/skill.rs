//! `hakase skill`: lists, shows, creates, validates and verifies skills.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use serde::Serialize;

use super::{Context, Error, Result};
use crate::documents::front_matter::quote;
use crate::messages::CallId;
use crate::messages::text::{count, one_line};
use crate::sandbox::write_atomically;
use crate::service::Library;
use crate::skills::python::{REGISTRY, Registry};
use crate::skills::{self, Scope, Skill, SkillCatalog, SkillPaths};
use crate::ui::{self, Palette, Tone};

const PLACEHOLDER_DESCRIPTION: &str = "Say here what this skill does, and when to use it.";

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

/// One skill in the output of `skill list`.
#[derive(Serialize)]
struct SkillRow {
    name: String,
    description: String,
    path: PathBuf,
    /// This is `markdown` or `python`.
    kind: &'static str,
    scope: Scope,
    verified: bool,
}

impl SkillCommand {
    pub fn execute(self, context: &Context) -> Result {
        let library = context.current_library()?;
        let skill_paths = library.skill_paths();
        match self {
            Self::List { json: false } => ui::print(&report(&library, context.palette()))?,
            Self::List { json: true } => {
                let catalog = skill_paths.discover();
                let (rows, remarks) = collect_rows(&library, &skill_paths, &catalog);
                for warning in catalog.warnings().chain(remarks) {
                    context.warn(&warning);
                }
                ui::print_json(&rows)?;
            }
            Self::Show { name } => {
                let skill = find_skill(context, &skill_paths.discover(), &name)?.clone();
                let contents = skill_paths.open(&skill).map_err(Error::Failed)?;
                context.note(&format!("{}: {}", skill.path.display(), skill.full_description()));
                ui::print(&ui::sanitize(&contents.body))?;
            }
            Self::Create(create) => create.execute(context, &library)?,
            Self::Validate { skills } => return validate(context, &skill_paths, &skills),
            Self::Verify { name, revoke } => verify(context, &skill_paths, &name, revoke)?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Returns a table of the skills, with any warnings below it.
pub fn report(library: &Library, palette: Palette) -> String {
    let skill_paths = library.skill_paths();
    let catalog = skill_paths.discover();
    let (rows, remarks) = collect_rows(library, &skill_paths, &catalog);
    let row = |skill: &SkillRow| {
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
    let table = ui::table(palette, ["NAME", "STATE", "PATH", "DESCRIPTION"], rows.iter().map(row).collect());
    let below =
        catalog.warnings().chain(remarks).map(|line| format!("\n{}", palette.paint(Tone::Warning, &line)));
    table + &below.collect::<String>()
}

/// Returns a row for each Markdown and Python skill. It also returns remarks on the skills that are shadowed
/// or have no description, and on a Python registry that cannot be read.
fn collect_rows(
    library: &Library,
    skill_paths: &SkillPaths,
    catalog: &SkillCatalog,
) -> (Vec<SkillRow>, Vec<String>) {
    let to_row = |skill: &Skill| SkillRow {
        name: skill.name.clone(),
        description: skill.description.clone(),
        path: skill.path.clone(),
        kind: "markdown",
        scope: skill.scope,
        verified: skill_paths.is_verified(skill),
    };
    let describe_shadowed = |path: &Path, name: &str| {
        let winner = catalog.get(name).map(|winner| library.show(&winner.path)).unwrap_or_default();
        format!("{} is hidden by {winner}, which has the same name", library.show(path))
    };
    let undescribed =
        catalog.skills.iter().filter(|skill| skill.lacks_description && skill.root_path() != skill.path);
    let undescribed = undescribed.map(|skill| {
        format!("{} has no front matter, so its first paragraph describes it", library.show(&skill.path))
    });
    let shadowed = catalog
        .shadowed
        .iter()
        .filter(|skill| skill.scope != Scope::Builtin)
        .map(|skill| describe_shadowed(&skill.path, &skill.name));
    let mut remarks: Vec<String> = undescribed.chain(shadowed).collect();
    let mut rows = Vec::from_iter(catalog.skills.iter().map(to_row));
    let workspace = library.config.workspace();
    let registry = match Registry::read(&workspace.join(REGISTRY)) {
        Ok(registry) => registry,
        Err(problem) => {
            remarks.push(problem);
            Registry::default()
        }
    };
    for module in registry.usable(workspace) {
        let name = module.name.to_owned();
        let description = module.description.to_owned();
        let path = module.file(workspace);
        match catalog.shadows(&module) {
            true => remarks.push(describe_shadowed(&path, &name)),
            false => rows.push(SkillRow {
                name,
                description,
                path,
                kind: "python",
                scope: Scope::Project,
                verified: false,
            }),
        }
    }
    (rows, remarks)
}

/// Finds a skill by its folder, its file or its name. A path also finds a skill that is shadowed.
fn find_skill<'a>(context: &Context, catalog: &'a SkillCatalog, name: &str) -> Result<&'a Skill> {
    let real_path = context.env.expand_tilde(name).canonicalize().ok();
    let is_same_path = |path: &Path| real_path.is_some() && path.canonicalize().ok() == real_path;
    let at_path = catalog
        .skills
        .iter()
        .chain(&catalog.shadowed)
        .find(|skill| is_same_path(skill.root_path()) || is_same_path(&skill.path));
    at_path.map_or_else(|| catalog.find(name), Ok).map_err(Error::Usage)
}

fn validate(context: &Context, skill_paths: &SkillPaths, paths: &[PathBuf]) -> Result {
    let palette = context.palette();
    let mut code = ExitCode::SUCCESS;
    for path in paths {
        // An argument that is not a path may be the name of a skill.
        let by_name = if path.exists() {
            None
        } else {
            skill_paths
                .discover()
                .get(&path.to_string_lossy())
                .filter(|skill| skill_paths.open(skill).is_ok())
                .cloned()
        };
        let validation = skills::validate(by_name.as_ref().map_or(path, |skill| &skill.path));
        let file = validation.file.display();
        let print_line = |tone, text: &str| ui::print(&palette.paint(tone, &format!("{file}: {text}")));
        for problem in &validation.problems {
            print_line(Tone::Bad, problem)?;
        }
        for advice in &validation.advice {
            print_line(Tone::Quiet, &format!("note: {advice}"))?;
        }
        if validation.problems.is_empty() {
            print_line(Tone::Good, "valid")?;
        } else {
            code = ExitCode::FAILURE;
        }
    }
    Ok(code)
}

/// Marks a skill as verified, or revokes that. It prints the inline commands that may now run.
fn verify(context: &Context, skill_paths: &SkillPaths, name: &str, revoke: bool) -> Result<()> {
    context.require_user("skill verify")?;
    let catalog = skill_paths.discover();
    let skill = find_skill(context, &catalog, name)?;
    let print = |text: String| Ok(ui::print(&ui::sanitize(&text))?);
    if skill.scope == Scope::Builtin {
        return print(format!("{} is built in, and needs no verifying.", skill.name));
    } else if revoke {
        skill_paths.revoke(skill);
        return print(format!("{} is not verified.", skill.name));
    }
    let contents = skill_paths.open(skill).map_err(Error::Failed)?;
    skill_paths.verify(skill, &contents, "user").map_err(Error::Failed)?;
    let files = count(contents.files.len() + 1, "file");
    print(format!(
        "{} is verified until anything changes in {} ({files}).",
        skill.name,
        skill.root_path().display()
    ))?;
    for command in contents.commands() {
        print(format!("  loading it runs: {command}"))?;
    }
    Ok(())
}

impl Create {
    fn execute(self, context: &Context, library: &Library) -> Result<()> {
        let name = &self.name;
        let script = format!("scripts/{name}.py");
        let description = self
            .description
            .as_deref()
            .filter(|text| !text.trim().is_empty())
            .unwrap_or(PLACEHOLDER_DESCRIPTION);
        let author = quote(context.env.get("USER").unwrap_or("unknown"));
        let extra_front_matter =
            format!("license: MIT\nmetadata:\n  author: {author}\n  version: \"0.1.0\"\n");
        let mut body = format!("# {name}\n\n{}", include_str!("templates/skill.md"));
        if self.template.is_some() {
            body += &format!("\nRun `python3 \"$SKILL_DIR/{script}\" --help` to see what the script takes.");
        }
        let text = skills::compose(name, description, &extra_front_matter, &body).map_err(Error::Usage)?;

        let parent = self.dir.map_or_else(
            || library.config.root().join(".agents/skills"),
            |dir| library.config.workspace().join(dir),
        );
        let folder = parent.join(name);
        let file = folder.join("SKILL.md");
        if folder.exists() && !self.force {
            return Err(Error::Failed(format!(
                "{} exists; --force replaces its SKILL.md",
                library.show(&folder)
            )));
        }
        let write = || {
            for part in ["scripts", "references"] {
                fs::create_dir_all(folder.join(part))?;
            }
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
        let catalog = library.skill_paths().discover();
        let is_discovered =
            catalog.get(name).is_some_and(|found| found.path.canonicalize().ok() == file.canonicalize().ok());
        if !is_discovered {
            context.note(
                "agents here will not find it, or will find another of that name first; see skill_dirs",
            );
        }
        Ok(())
    }
}
