//! Serves the dashboard's page, styles and scripts, which are part of the binary.
//!
//! They hold no data and need no token. The scripts are plain modules with no build step, and get everything from the
//! API.

use axum::Router;
use axum::http::header;
use axum::routing::get;

use super::state::App;

/// The page may run only our own scripts, and talk only to this server. An image is fetched with the token, and shown
/// as data.
const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; \
                              base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

macro_rules! files {
    ($($name:literal),* $(,)?) => {
        [("/", include_str!("index.html")), $((concat!("/dashboard/", $name), include_str!($name))),*]
    };
}

const FILES: &[(&str, &str)] = &files![
    "api.js",
    "app.js",
    "content.js",
    "dom.js",
    "format.js",
    "forms.js",
    "icon.svg",
    "pages/activity.js",
    "pages/inbox.js",
    "pages/job.js",
    "pages/jobs.js",
    "pages/knowledge.js",
    "pages/library.js",
    "pages/requests.js",
    "pages/results.js",
    "pages/session.js",
    "pages/sessions.js",
    "pages/sign_in.js",
    "pages/skills.js",
    "pages/transcript.js",
    "pages/usage.js",
    "styles/base.css",
    "styles/content.css",
    "styles/layout.css",
    "styles/pages.css",
    "widgets.js",
];

pub fn has(path: &str) -> bool {
    FILES.iter().any(|(served, _)| *served == path)
}

pub fn router() -> Router<App> {
    FILES.iter().fold(Router::new(), |router, &(path, text)| {
        let media_type = match path.rsplit('.').next() {
            Some("js") => "text/javascript; charset=utf-8",
            Some("css") => "text/css; charset=utf-8",
            Some("svg") => "image/svg+xml",
            _ => "text/html; charset=utf-8",
        };
        let headers = [(header::CONTENT_TYPE, media_type), (header::CONTENT_SECURITY_POLICY, CONTENT_POLICY)];
        router.route(path, get(async move || (headers, text)))
    })
}
