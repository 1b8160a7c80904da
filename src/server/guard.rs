//! Decides whether a request may reach its route, and confines what a browser does with the response.
//!
//! Being on loopback gives no authority, since an agent's commands and every web page can reach loopback too. The
//! dashboard sends its token in a header, and not in a cookie: a browser would hand a cookie to any other server on
//! this host.

use std::net::IpAddr;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::problem::{Problem, Result};
use super::state::App;
use super::{dashboard, mcp};
use crate::service::{Scope, Token};

/// A route that names no policy of its own may load and run nothing, and gets an origin that is nobody's.
const SECURITY_HEADERS: [(&str, &str); 6] = [
    ("content-security-policy", "default-src 'none'; frame-ancestors 'none'; sandbox"),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cache-control", "no-store"),
];

/// What a route asks of its caller.
pub enum Requirement {
    Nothing,
    SignInCode,
    AnyToken,
    /// A token with one of these scopes.
    Scope(&'static [Scope]),
}

impl Requirement {
    /// Goes by the method and the path alone, so that a new route cannot be left open by mistake.
    pub fn of(method: &Method, path: &str) -> Self {
        let is_reading = matches!(*method, Method::GET | Method::HEAD);
        match path {
            "/healthz" => Self::Nothing,
            // The route checks the request's signature itself.
            _ if path.starts_with("/v1/hooks/") => Self::Nothing,
            _ if dashboard::has(path) => Self::Nothing,
            "/v1/sign-in" => Self::SignInCode,
            "/openapi.json" | "/v1/server" | "/v1/sign-out" => Self::AnyToken,
            "/v1/inbox" => Self::Scope(&[Scope::Read, Scope::Approve]),
            // Each tool that changes something asks for the other scope itself.
            mcp::PATH => Self::Scope(&[Scope::Read]),
            _ if is_reading => Self::Scope(&[Scope::Read]),
            _ if path.starts_with("/v1/inbox/") => Self::Scope(&[Scope::Approve]),
            _ => Self::Scope(&[Scope::Write]),
        }
    }
}

pub async fn check(State(app): State<App>, mut request: Request, next: Next) -> Response {
    let mut response = match check_source(&app, request.headers()).and_then(|()| authorize(&app, &request)) {
        Ok(token) => {
            if let Some(token) = token {
                request.extensions_mut().insert(token);
            }
            // A task of its own lets a change run to its end, even if the client hangs up halfway.
            tokio::spawn(next.run(request)).await.unwrap_or_else(|_| {
                Problem::new(
                    StatusCode::INTERNAL_SERVER_ERROR,
                    "hakase has a bug; the server's log has its cause",
                )
                .into_response()
            })
        }
        Err(problem) => problem.into_response(),
    };
    for (name, value) in SECURITY_HEADERS {
        response
            .headers_mut()
            .entry(HeaderName::from_static(name))
            .or_insert(HeaderValue::from_static(value));
    }
    response
}

/// Refuses a page of another site, and one that has pointed its own name at this machine.
fn check_source(app: &App, headers: &HeaderMap) -> Result<()> {
    let refuse = |field: &str, detail: &str| Err(Problem::new(StatusCode::FORBIDDEN, detail).about(field));
    let host = text(headers, header::HOST).and_then(|host| host.parse::<Authority>().ok());
    let Some(host) = host.filter(|host| is_own_host(app, host.host())) else {
        return refuse(
            "Host",
            "the server does not go by that Host; `hakase serve --public-url` gives it a name",
        );
    };
    let is_own_origin = |origin: &str| {
        let is_public = app.info.public_urls.iter().any(|url| url.eq_ignore_ascii_case(origin));
        is_public
            || ["http", "https"]
                .iter()
                .any(|scheme| origin.eq_ignore_ascii_case(&format!("{scheme}://{host}")))
    };
    match headers.get(header::ORIGIN) {
        Some(origin) if !origin.to_str().is_ok_and(is_own_origin) => refuse(
            "Origin",
            "a page from another Origin may not call this server; `hakase serve --public-url` names a proxy's",
        ),
        _ => Ok(()),
    }
}

/// Nobody else can point `localhost` or a bare address at this machine.
fn is_own_host(app: &App, name: &str) -> bool {
    let is_named_by = |url: &String| {
        url.parse::<axum::http::Uri>()
            .is_ok_and(|url| url.host().is_some_and(|host| host.eq_ignore_ascii_case(name)))
    };
    name.eq_ignore_ascii_case("localhost")
        || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
        || app.info.public_urls.iter().any(is_named_by)
}

fn authorize(app: &App, request: &Request) -> Result<Option<Token>> {
    let requirement = Requirement::of(request.method(), request.uri().path());
    if matches!(requirement, Requirement::Nothing) {
        return Ok(None);
    }
    let credentials = text(request.headers(), header::AUTHORIZATION).and_then(|value| value.split_once(' '));
    let secret = credentials
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .map(|(_, secret)| secret.trim());
    let token = secret.and_then(|secret| app.check_token(secret));
    let token =
        token.filter(|token| !token.is_sign_in_code || matches!(requirement, Requirement::SignInCode));
    let Some(token) = token else {
        let detail = match (secret, requirement) {
            (_, Requirement::SignInCode) => {
                "that sign-in link has been used or has expired; `hakase web` makes another"
            }
            (Some(_), _) => "that token is unknown, revoked or expired; `hakase token create NAME` makes one",
            (None, _) => "send `Authorization: Bearer TOKEN`; `hakase token create NAME` makes a token",
        };
        return Err(Problem::new(StatusCode::UNAUTHORIZED, detail).about("Authorization"));
    };
    if let Requirement::Scope(scopes @ [usual, ..]) = requirement
        && !scopes.iter().any(|scope| token.scopes.contains(scope))
    {
        let detail = format!("the token \"{}\" does not have the scope {}", token.name, usual.name());
        return Err(Problem::new(StatusCode::FORBIDDEN, detail).about("Authorization"));
    }
    Ok(Some(token))
}

fn text(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}
