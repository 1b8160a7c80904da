//! Cuts a list into pages.
//!
//! A cursor holds the key of the last item of its page, and not a position. So an item that goes away between two
//! requests makes no other be skipped.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::extract::within;
use super::problem::{Problem, Result};

const DEFAULT_LIMIT: usize = 100;
const MAX_LIMIT: usize = 500;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Paging {
    /// How many items a page has at most.
    #[param(minimum = 1, maximum = 500, default = 100)]
    limit: Option<usize>,
    /// The `next_cursor` of the page before.
    cursor: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// It is null on the last page.
    pub next_cursor: Option<String>,
}

impl Paging {
    pub fn limit(&self) -> Result<usize> {
        Ok(within("limit", self.limit, 1..=MAX_LIMIT)?.unwrap_or(DEFAULT_LIMIT))
    }

    /// Returns the key of the last item of the page before.
    pub fn after<K: DeserializeOwned>(&self) -> Result<Option<K>> {
        let decode = |cursor: &String| serde_json::from_slice(&URL_SAFE_NO_PAD.decode(cursor).ok()?).ok();
        let unknown = || Problem::unusable("cursor", "it is no next_cursor of this list");
        self.cursor.as_ref().map(|cursor| decode(cursor).ok_or_else(unknown)).transpose()
    }

    /// Returns the page of these items, in the order of their keys. No two may have the same key.
    pub fn page<K: Ord + Serialize + DeserializeOwned, T>(
        &self,
        items: impl IntoIterator<Item = (K, T)>,
    ) -> Result<Page<T>> {
        let limit = self.limit()?;
        let after: Option<K> = self.after()?;
        let mut items: Vec<_> =
            items.into_iter().filter(|(key, _)| after.as_ref().is_none_or(|after| key > after)).collect();
        items.sort_by(|(one, _), (other, _)| one.cmp(other));
        let has_more = items.len() > limit;
        items.truncate(limit);
        let last_key = items.last().filter(|_| has_more).and_then(|(key, _)| serde_json::to_vec(key).ok());
        Ok(Page {
            items: items.into_iter().map(|(_, item)| item).collect(),
            next_cursor: last_key.map(|key| URL_SAFE_NO_PAD.encode(key)),
        })
    }
}
