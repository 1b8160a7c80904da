//! The routes for a workspace's skills and agents.

use axum::Json;
use axum::extract::State;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::agent_files::AgentFile;
use crate::messages::text::is_one_line;
use crate::server::extract::{JsonBody, Path, Query};
use crate::server::markdown;
use crate::server::paging::{Page, Paging};
use crate::server::problem::{Problem, Result};
use crate::server::state::App;
use crate::skills::{self, Scope, SkillPaths};

const MAX_VERIFIER_CHARS: usize = 200;

pub fn router() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(list_skills))
        .routes(routes!(get_skill))
        .routes(routes!(verify_skill))
        .routes(routes!(list_agents))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct InWorkspace {
    /// One of the server's workspaces. By default it is the first.
    pub workspace: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct Skill {
    name: String,
    description: String,
    path: String,
    scope: Scope,
    /// Whether its inline commands may run.
    verified: bool,
}

#[derive(Serialize, ToSchema)]
struct SkillPage {
    skills: Vec<Skill>,
    /// It is null on the last page.
    next_cursor: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct SkillDetails {
    #[serde(flatten)]
    skill: Skill,
    verified_at: Option<String>,
    verified_by: Option<String>,
    /// The instructions, in Markdown.
    body: String,
    /// The instructions as HTML that runs nothing and loads nothing.
    html: String,
    /// The commands that loading it runs, once it is verified.
    commands: Vec<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Verification {
    /// Who vouches for the skill, in one line of up to 200 characters. By default it is `api`.
    verified_by: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct Agent {
    name: String,
    description: String,
    /// It is null for an agent that is built in.
    path: Option<String>,
}

/// List the skills, by name
#[utoipa::path(get, path = "/v1/skills", tag = "skills", params(InWorkspace, Paging), responses((status = 200, description = "One page.", body = SkillPage)))]
async fn list_skills(
    State(app): State<App>,
    Query(place): Query<InWorkspace>,
    Query(paging): Query<Paging>,
) -> Result<Json<SkillPage>> {
    app.read_library(app.workspace(place.workspace.as_deref())?, move |library| {
        let paths = library.skill_paths();
        let catalog = paths.discover();
        let page = paging.page(catalog.skills.iter().map(|skill| (skill.slug.clone(), skill)))?;
        let skills = page.items.into_iter().map(|skill| summary(skill, paths.is_verified(skill))).collect();
        Ok(Json(SkillPage { skills, next_cursor: page.next_cursor }))
    })
    .await
}

/// Get a skill, with its instructions
#[utoipa::path(get, path = "/v1/skills/{name}", tag = "skills", params(("name" = String, Path), InWorkspace), responses((status = 200, description = "The skill.", body = SkillDetails)))]
async fn get_skill(
    State(app): State<App>,
    Path(name): Path<String>,
    Query(place): Query<InWorkspace>,
) -> Result<Json<SkillDetails>> {
    app.read_library(app.workspace(place.workspace.as_deref())?, move |library| {
        let paths = library.skill_paths();
        details(&paths, paths.discover().find(&name).map_err(Problem::not_found)?)
    })
    .await
}

/// Vouch for a skill as it is now
///
/// That lets its inline commands run, until any of its files changes.
#[utoipa::path(
    post, path = "/v1/skills/{name}/verify", tag = "skills", params(("name" = String, Path), InWorkspace), request_body = Option<Verification>,
    responses((status = 200, description = "The skill.", body = SkillDetails))
)]
async fn verify_skill(
    State(app): State<App>,
    Path(name): Path<String>,
    Query(place): Query<InWorkspace>,
    JsonBody(body): JsonBody<Verification>,
) -> Result<Json<SkillDetails>> {
    let by = body.verified_by.filter(|by| !by.trim().is_empty()).unwrap_or("api".to_owned());
    if !is_one_line(&by) || by.chars().count() > MAX_VERIFIER_CHARS {
        return Err(Problem::unusable(
            "verified_by",
            format!("it must be one line of up to {MAX_VERIFIER_CHARS} characters"),
        ));
    }
    app.read_library(app.workspace(place.workspace.as_deref())?, move |library| {
        let paths = library.skill_paths();
        let catalog = paths.discover();
        let skill = catalog.find(&name).map_err(Problem::not_found)?;
        paths
            .open(skill)
            .and_then(|contents| paths.verify(skill, &contents, &by))
            .map_err(Problem::conflict)?;
        details(&paths, skill)
    })
    .await
}

/// List the agents that can do a task, by name
#[utoipa::path(get, path = "/v1/agents", tag = "skills", params(InWorkspace, Paging), responses((status = 200, description = "One page.", body = Page<Agent>)))]
async fn list_agents(
    State(app): State<App>,
    Query(place): Query<InWorkspace>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Agent>>> {
    let describe = |file: AgentFile| Agent {
        name: file.name().to_owned(),
        path: file.path.map(|path| path.display().to_string()),
        description: file.definition.description,
    };
    app.read_library(app.workspace(place.workspace.as_deref())?, move |library| {
        let agents = library.agents().agents.into_iter().map(describe);
        Ok(Json(paging.page(agents.map(|agent| (agent.name.clone(), agent)))?))
    })
    .await
}

fn summary(skill: &skills::Skill, verified: bool) -> Skill {
    let path = skill.path.display().to_string();
    Skill {
        name: skill.name.clone(),
        description: skill.description.clone(),
        path,
        scope: skill.scope,
        verified,
    }
}

fn details(paths: &SkillPaths, skill: &skills::Skill) -> Result<Json<SkillDetails>> {
    let contents = paths.open(skill).map_err(Problem::conflict)?;
    Ok(Json(SkillDetails {
        skill: summary(skill, contents.is_verified),
        commands: contents.commands(),
        html: markdown::to_html(&contents.body),
        verified_at: contents.verified_at,
        verified_by: contents.verified_by,
        body: contents.body,
    }))
}
