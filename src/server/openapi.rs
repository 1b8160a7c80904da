//! Completes the description of the API with what the guard and the extractors do for every route.

use axum::http::Method;
use utoipa::openapi::path::Operation;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{Content, Info, OpenApi, Ref, ResponseBuilder};
use utoipa::{PartialSchema, ToSchema};

use super::guard::Requirement;
use super::problem::{self, Problem};

const SCHEME: &str = "token";
const PROBLEMS: [(&str, &str); 9] = [
    ("400", "The request does not fit this description."),
    ("401", "The token is missing, unknown, revoked or expired."),
    ("403", "The token's scopes, the Host, the Origin or the workspace is not allowed."),
    ("404", "Nothing has that name."),
    ("409", "The present state does not allow it, as when a request has been answered already."),
    ("413", "The body is larger than 1 MiB."),
    ("422", "The request has the right form, and cannot be carried out."),
    ("429", "Too many sessions are running, or too many streams are open."),
    ("default", "Something has failed."),
];

pub fn complete(mut api: OpenApi) -> OpenApi {
    api.info = Info::new("hakase", env!("CARGO_PKG_VERSION"));
    api.info.description =
        Some("Starts and follows tasks, answers their requests, and schedules jobs.".to_owned());
    let components = api.components.get_or_insert_default();
    components.schemas.insert(Problem::name().into_owned(), Problem::schema());
    components.add_security_scheme(SCHEME, SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer)));
    // The router marks the parameter that takes the rest of a path with a star, which OpenAPI does not know.
    api.paths.paths =
        api.paths.paths.into_iter().map(|(path, item)| (path.replace("{*", "{"), item)).collect();
    for (path, item) in &mut api.paths.paths {
        let operations = [
            (Method::GET, &mut item.get),
            (Method::POST, &mut item.post),
            (Method::PATCH, &mut item.patch),
            (Method::DELETE, &mut item.delete),
        ];
        for (method, operation) in operations {
            if let Some(operation) = operation {
                add_guard(operation, Requirement::of(&method, path));
            }
        }
    }
    api
}

fn add_guard(operation: &mut Operation, requirement: Requirement) {
    operation.security = match requirement {
        Requirement::Nothing => None,
        Requirement::SignInCode | Requirement::AnyToken => {
            Some(vec![SecurityRequirement::new(SCHEME, [""; 0])])
        }
        Requirement::Scope(scopes) => {
            Some(scopes.iter().map(|scope| SecurityRequirement::new(SCHEME, [scope.name()])).collect())
        }
    };
    for (status, description) in PROBLEMS {
        let content = Content::new(Some(Ref::from_schema_name(Problem::name())));
        let response = ResponseBuilder::new().description(description).content(problem::MEDIA_TYPE, content);
        operation.responses.responses.insert(status.to_owned(), response.into());
    }
}
