//! Caches the encoded rounds of an agent's last request. The next request extends that one, so encoding it
//! costs only what is new, however long the conversation is.

use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use super::quirks::Quirks;
use crate::messages::{Api, Turn};

/// A shared handle to the encoded rounds of one agent.
#[derive(Clone, Default)]
pub struct RequestCache(Arc<Mutex<EncodedRounds>>);

/// Everything that the encoding of a round depends on, besides its turns.
#[derive(PartialEq)]
pub struct CacheKey {
    /// The API, the model's name and the server.
    pub recipient: (Api, String, String),
    pub quirks: Quirks,
    pub has_reasoning: bool,
}

#[derive(Default)]
pub struct EncodedRounds {
    key: Option<CacheKey>,
    /// The turns that are encoded, up to the last reply. They are compared by address: a turn that changes
    /// gets a new allocation, since the old one is held here.
    pub turns: Vec<Arc<Turn>>,
    /// The encoded items of the request's message list, each after a comma.
    pub items: Vec<u8>,
}

impl RequestCache {
    /// Locks the cache. It is emptied first, unless `turns` extend the cached turns and the key is the same.
    pub(super) fn lock_prefix(
        &self,
        turns: &[Arc<Turn>],
        key: Option<CacheKey>,
    ) -> MutexGuard<'_, EncodedRounds> {
        let mut rounds = self.0.lock();
        let is_prefix = rounds.turns.len() <= turns.len()
            && rounds.turns.iter().zip(turns).all(|(a, b)| Arc::ptr_eq(a, b));
        if !is_prefix || key.is_none() || rounds.key != key {
            *rounds = EncodedRounds { key, ..EncodedRounds::default() };
        }
        rounds
    }
}
