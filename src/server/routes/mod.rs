//! The routes of the API. Each handler's comment and attribute become its part of `/openapi.json`.

mod events;
mod hooks;
mod inbox;
mod jobs;
mod knowledge;
mod results;
mod server;
mod sessions;
mod skills;
mod steering;
mod task_options;

use utoipa_axum::router::OpenApiRouter;

use super::state::App;

pub fn all() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .merge(server::router())
        .merge(inbox::router())
        .merge(sessions::router())
        .merge(events::router())
        .merge(steering::router())
        .merge(results::router())
        .merge(jobs::router())
        .merge(hooks::router())
        .merge(skills::router())
        .merge(knowledge::router())
}
