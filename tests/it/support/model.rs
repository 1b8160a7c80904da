//! The scripted model server, on loopback. It serves fixed pages too.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use axum::body::{Body, Bytes};
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{AppendHeaders, IntoResponse, Response};
use futures_util::{StreamExt, stream};

use super::wires::Reply;
use super::{Answer, Request, Site, Wire, refusal, say};

pub type Script = Arc<dyn Fn(&Request) -> Answer + Send + Sync>;

pub struct Model {
    pub url: String,
    pub state: Arc<Mutex<Seen>>,
    _site: Site,
}

pub struct Seen {
    pub script: Script,
    /// The input tokens of a request of this many bytes.
    pub count_tokens: fn(usize) -> usize,
    pub requests: Vec<Request>,
    pub arrivals: Vec<SystemTime>,
    pub pages: HashMap<String, Answer>,
    /// The requests that were no model calls.
    pub visits: Vec<String>,
    /// The rule that each refused request broke.
    pub refused: Vec<String>,
}

impl Model {
    pub fn start() -> Self {
        let state = Arc::new(Mutex::new(Seen {
            script: Arc::new(|_| say("DONE")),
            count_tokens: |_| 100,
            requests: vec![],
            arrivals: vec![],
            pages: HashMap::new(),
            visits: vec![],
            refused: vec![],
        }));
        let app =
            axum::Router::new().fallback(serve).layer(DefaultBodyLimit::disable()).with_state(state.clone());
        let site = Site::start(app);
        Self { url: format!("{}/v1", site.origin), state, _site: site }
    }
}

async fn serve(State(state): State<Arc<Mutex<Seen>>>, uri: Uri, headers: HeaderMap, body: Bytes) -> Response {
    let Some(wire) = Wire::at(uri.path()) else {
        let mut seen = state.lock().unwrap();
        seen.visits.push(uri.to_string());
        let page =
            [uri.to_string(), uri.path().to_owned()].iter().find_map(|path| seen.pages.get(path).cloned());
        return respond(page.unwrap_or_else(|| refusal(404, "no such page")), &Request::default());
    };
    let mut request = match Request::read(wire, &uri.to_string(), headers, &body) {
        Ok(request) => request,
        Err(rule) => {
            state.lock().unwrap().refused.push(format!("{rule}: {}", String::from_utf8_lossy(&body)));
            return (StatusCode::BAD_REQUEST, rule).into_response();
        }
    };
    let script = {
        let mut seen = state.lock().unwrap();
        request.tokens = (seen.count_tokens)(request.size);
        seen.requests.push(request.clone());
        seen.arrivals.push(SystemTime::now());
        seen.script.clone()
    };
    if request.is_stale {
        return respond(refusal(400, "This thinking block is bound to a different conversation."), &request);
    }
    tokio::task::spawn_blocking(move || respond(script(&request), &request)).await.unwrap()
}

fn respond(answer: Answer, request: &Request) -> Response {
    let pieces = match answer {
        Answer::Http(status, headers, body) => {
            return (StatusCode::from_u16(status).unwrap(), AppendHeaders(headers), Body::from(body))
                .into_response();
        }
        Answer::Mute => stream::iter([Bytes::from(": hello\n\n")]).chain(stream::pending()).boxed(),
        Answer::KeepAlives => {
            stream::repeat(Bytes::from(": busy\n\ndata: {\"type\": \"ping\"}\n\n")).then(slowly).boxed()
        }
        Answer::Drip(pieces) => {
            let mut events = events(say("."), request).into_iter().map(Bytes::from);
            let dot = events.next().unwrap();
            stream::repeat(dot).take(pieces).then(slowly).chain(stream::iter(events)).boxed()
        }
        Answer::Broken(reply, ending) => {
            let mut events = events(*reply, request);
            *events.last_mut().unwrap() = ending;
            stream::iter(events).map(Bytes::from).boxed()
        }
        Answer::Shredded(reply, seed) => {
            let (mut rest, mut random) =
                (Bytes::from(events(*reply, request).concat()), fastrand::Rng::with_seed(seed));
            let shreds = std::iter::from_fn(move || {
                Some(rest.split_to(random.usize(1..8).min(rest.len()))).filter(|shred| !shred.is_empty())
            });
            stream::iter(shreds).boxed()
        }
        reply @ Answer::Reply { .. } => stream::iter(events(reply, request)).map(Bytes::from).boxed(),
    };
    ([("content-type", "text/event-stream")], Body::from_stream(pieces.map(Ok::<_, Infallible>)))
        .into_response()
}

fn events(answer: Answer, request: &Request) -> Vec<String> {
    let Answer::Reply { thinking, text, calls, is_cut_off } = answer else {
        panic!("only a reply has events")
    };
    request.wire.write(&Reply { thinking, text, calls, is_cut_off }, request)
}

async fn slowly(piece: Bytes) -> Bytes {
    tokio::time::sleep(Duration::from_millis(100)).await;
    piece
}
