//! Reads the parts of a request, and names the field that is at fault if one cannot be read.

use std::fmt::{self, Display};
use std::marker::PhantomData;
use std::ops::RangeInclusive;
use std::time::Duration;

use axum::body::{BodyDataStream, HttpBody};
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::StatusCode;
use axum::http::request::Parts;
use futures_util::StreamExt;
use serde::de::value::MapAccessDeserializer;
use serde::de::{DeserializeOwned, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use tokio::time::timeout;

use super::problem::{Problem, Result};
use crate::documents;
use crate::messages::text::{clip, size};

pub const MAX_BODY_BYTES: u64 = 1 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);
/// What is left of a refused body is read for this long, since many clients look at no answer until they have sent it
/// all.
const DISCARD_TIMEOUT: Duration = Duration::from_secs(5);

/// A body that is one JSON object. An empty body or `null` counts as `{}`.
pub struct JsonBody<T>(pub T);

pub struct Query<T>(pub T);

pub struct Path<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequest<S> for JsonBody<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &S) -> Result<Self> {
        let bytes = read_body(request).await?;
        let text = documents::decode(&bytes).map_err(|_| Problem::malformed("body", "it is not UTF-8"))?;
        let text = if ["", "null"].contains(&text.trim()) { "{}" } else { &text };
        let mut json = serde_json::from_str(text).map_err(|error| Problem::malformed("body", error))?;
        make_whole_numbers_integers(&mut json);
        let Object(body) =
            serde_path_to_error::deserialize(json).map_err(|error| malformed("body", error))?;
        Ok(Self(body))
    }
}

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Query<T> {
    type Rejection = Problem;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self> {
        let pairs = form_urlencoded::parse(request.uri.query().unwrap_or_default().as_bytes());
        let query = serde_path_to_error::deserialize(serde_urlencoded::Deserializer::new(pairs));
        query.map(Self).map_err(|error| malformed("query", error))
    }
}

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for Path<T> {
    type Rejection = Problem;

    async fn from_request_parts(request: &mut Parts, state: &S) -> Result<Self> {
        let path = axum::extract::Path::from_request_parts(request, state).await;
        path.map(|path| Self(path.0)).map_err(|rejection| Problem::malformed("path", rejection.body_text()))
    }
}

/// Returns the number if it is missing or lies in the range.
pub fn within<T: PartialOrd + Display>(
    field: &str,
    number: Option<T>,
    range: RangeInclusive<T>,
) -> Result<Option<T>> {
    match number {
        Some(number) if !range.contains(&number) => {
            Err(Problem::malformed(field, format!("it must be from {} to {}", range.start(), range.end())))
        }
        number => Ok(number),
    }
}

/// Refuses a text that is empty or only white space.
pub fn require_words(field: &str, text: &str) -> Result<()> {
    if text.trim().is_empty() { Err(Problem::unusable(field, "it is empty")) } else { Ok(()) }
}

/// JSON has one kind of number, so a client may write an integer as `5.0` or `1e6`.
fn make_whole_numbers_integers(json: &mut Value) {
    match json {
        Value::Object(fields) => fields.values_mut().for_each(make_whole_numbers_integers),
        Value::Number(number) if number.is_f64() => {
            if let Some(whole) = number.as_f64().filter(|float| (*float as i64) as f64 == *float) {
                *json = Value::from(whole as i64);
            }
        }
        _ => {}
    }
}

pub async fn read_body(request: Request) -> Result<Vec<u8>> {
    let too_slow = |_| Problem::new(StatusCode::REQUEST_TIMEOUT, "the body did not arrive within 30 seconds");
    timeout(BODY_TIMEOUT, read_up_to_limit(request)).await.map_err(too_slow)?
}

async fn read_up_to_limit(request: Request) -> Result<Vec<u8>> {
    let announced = request.body().size_hint().lower();
    let mut chunks = request.into_body().into_data_stream();
    let mut bytes = Vec::new();
    while announced.max(bytes.len() as u64) <= MAX_BODY_BYTES {
        match chunks.next().await {
            Some(chunk) => {
                bytes.extend_from_slice(&chunk.map_err(|error| Problem::malformed("body", error))?)
            }
            None => return Ok(bytes),
        }
    }
    tokio::spawn(timeout(DISCARD_TIMEOUT, discard(chunks)));
    let detail =
        format!("a body has at most {}; put a long text in a file of the workspace", size(MAX_BODY_BYTES));
    Err(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, detail).about("body"))
}

async fn discard(mut chunks: BodyDataStream) {
    while let Some(Ok(_)) = chunks.next().await {}
}

/// `whole` is what to blame if the error is in no one field.
fn malformed<E: Display>(whole: &str, error: serde_path_to_error::Error<E>) -> Problem {
    let cause = error.inner().to_string();
    // The path of a missing field is that of the object around it.
    let missing = cause.strip_prefix("missing field `").and_then(|rest| rest.split('`').next());
    let path = error.path().to_string();
    let field = missing.or(Some(path.as_str()).filter(|path| ![".", "?"].contains(path))).unwrap_or(whole);
    Problem::malformed(&clip(field, 100), clip(&cause, 500))
}

/// A struct that is read only from an object. Serde would also take an array of its fields' values.
#[derive(Default, Serialize)]
pub struct Object<T>(pub T);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Object<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        deserializer.deserialize_map(ObjectVisitor(PhantomData))
    }
}

struct ObjectVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for ObjectVisitor<T> {
    type Value = Object<T>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> std::result::Result<Object<T>, A::Error> {
        T::deserialize(MapAccessDeserializer::new(map)).map(Object)
    }
}
