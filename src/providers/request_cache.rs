//! Keeps the rounds of an agent's last request as they were written. The next request extends it, so writing that
//! one costs only what is new, however long the conversation is.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::quirks::Quirks;
use crate::messages::{Api, Turn};

#[derive(Clone, Default)]
pub struct RequestCache(Arc<Mutex<Rounds>>);

/// All that the writing of a round depends on, besides its turns.
#[derive(PartialEq)]
pub struct CacheKey {
    pub reader: (Api, String, String),
    pub quirks: Quirks,
    pub has_reasoning: bool,
}

#[derive(Default)]
pub struct Rounds {
    manner: Option<CacheKey>,
    /// Up to the last reply. A turn that changes gets a new allocation, since this one is held here.
    pub turns: Vec<Arc<Turn>>,
    /// The items of the wire's list, each after a comma.
    pub items: Vec<u8>,
}

impl RequestCache {
    /// Empty, unless these turns extend those that were written, in the same manner.
    pub(super) fn start_of(&self, turns: &[Arc<Turn>], manner: Option<CacheKey>) -> MutexGuard<'_, Rounds> {
        let mut rounds = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let is_start = rounds.turns.len() <= turns.len()
            && rounds.turns.iter().zip(turns).all(|(a, b)| Arc::ptr_eq(a, b));
        if !is_start || manner.is_none() || rounds.manner != manner {
            *rounds = Rounds { manner, ..Rounds::default() };
        }
        rounds
    }
}
