//! `web_search`, against stand-ins for the four services.

use axum::Router;
use axum::http::{HeaderMap, Method, StatusCode, Uri};

use crate::support::*;

const SEARCH_KEY: &str = "made-up-search-key-1";

/// The tool's result, and the request that the service got.
fn search(backend: &str, status: u16, reply: impl ToString) -> (String, String) {
    let (reply, (tell, heard)) = (reply.to_string(), std::sync::mpsc::channel());
    let site = Site::start(Router::new().fallback(
        async move |method: Method, uri: Uri, headers: HeaderMap, body: String| {
            tell.send(format!("{method} {uri} {headers:?} {body}")).unwrap();
            (StatusCode::from_u16(status).unwrap(), reply)
        },
    ));
    let settings = json!({"backend": backend, "url": site.origin, "api_key": "${MINE}"});
    let rig = Rig::new(steps([call("web_search", json!({"query": "tides & moon"}))]));
    let rig = rig.configured(json!({"toolsets": ["web"], "web": {"search": settings}}));
    let result = rig.results_with(&[("MINE", SEARCH_KEY)]).remove(0);
    assert!(rig.stored_copies(SEARCH_KEY).is_empty());
    (result, heard.try_recv().unwrap())
}

#[test]
fn each_service_is_asked_and_understood_in_its_own_way() {
    let result = |class, href| {
        format!(
            "<div class='result {class}'><h2><a class=result__a href='{href}'>On <b>tides</b></a></h2><a class=result__snippet>Sun &amp; moon</a></div>"
        )
    };
    let ours = result("web-result", "//duckduckgo.com/l/?uddg=https%3A%2F%2Fa.test%2F%3Fx%3D1&amp;rut=1");
    let hit = |key: &str, text: &str| json!([{"title": "On tides", "url": "https://a.test/?x=1", key: text}, {"url": "javascript:1"}]);
    let cases: [(&str, String, &[&str]); 4] = [
        (
            "duckduckgo",
            format!("<div id=links>{}{ours}</div>", result("result--ad", "https://ad.test")),
            &["POST /html/", "q=tides+%26+moon"],
        ),
        (
            "searxng",
            json!({"results": hit("content", "Sun & moon")}).to_string(),
            &["GET /search?q=tides+%26+moon&format=json"],
        ),
        (
            "brave",
            json!({"web": {"results": hit("description", "<strong>Sun</strong> &amp; moon")}}).to_string(),
            &["GET /res/v1/web/search?q=", SEARCH_KEY],
        ),
        (
            "tavily",
            json!({"results": hit("content", "Sun & moon")}).to_string(),
            &["POST /search", SEARCH_KEY, "\"query\":\"tides & moon\""],
        ),
    ];
    for (backend, reply, asked) in cases {
        let (result, request) = search(backend, 200, reply);
        has(&result, &[">\n1. On tides\n   https://a.test/?x=1\n   Sun & moon\n</untrusted"]);
        has(&request, asked);
        assert_eq!(request.contains(SEARCH_KEY), asked.contains(&SEARCH_KEY));
    }
}

#[test]
fn a_refusal_is_never_taken_for_no_results() {
    let echoed = json!({"detail": {"error": format!("{SEARCH_KEY} is over its plan")}}).to_string();
    for (backend, status, reply, words) in [
        ("duckduckgo", 200, "<form id=challenge-form></form>", "blocked by a bot check"),
        ("duckduckgo", 202, "", "blocked by a bot check"),
        ("duckduckgo", 200, "<h1>Sign in to this network</h1>", "no page of results"),
        ("duckduckgo", 200, "<div id=links><div class=no-results></div></div>", "No results"),
        ("searxng", 403, "", "search.formats"),
        ("searxng", 200, r#"{"results": [], "unresponsive_engines": [["a", "CAPTCHA"]]}"#, "blocked or down"),
        ("brave", 200, "{}", "No results"),
        ("brave", 401, "{}", "web.search.api_key"),
        ("tavily", 432, &echoed, "quota is used up"),
    ] {
        has(&search(backend, status, reply).0, &[words]);
    }
}

#[test]
fn a_search_can_be_for_one_site_and_period_and_gives_dates() {
    let rig = Rig::browsing(json!({}));
    rig.configure(json!({"web": {"search": {"backend": "searxng", "url": rig.at("/search")}}}));
    let hit = json!({"title": "Tides", "url": "https://a.test/", "content": "Up", "publishedDate": "2026-03-04T10:00:00"});
    rig.page("/search", "application/json", json!({"results": [hit]}).to_string());
    rig.script(steps([call(
        "web_search",
        json!({"query": "tides", "site": "https://a.test/", "within": "week"}),
    )]));
    has(&rig.results()[0], &["1. Tides (2026-03-04)"]);
    has(&rig.visits().concat(), &["q=tides+site%3Aa.test", "time_range=week"]);
}
