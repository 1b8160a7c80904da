//! Lets the user read and change what hakase remembers.

use std::path::Path;

use super::{Error, Result, Service};
use crate::memory::{Item, Memory};
use crate::messages::{MemoryScope, Timestamp};

impl Service {
    pub fn memory(&self, workspace: &Path) -> Result<Memory> {
        Ok(Memory::new(&self.home, self.library_config(workspace)?.root()))
    }

    pub fn remember(&self, workspace: &Path, scope: MemoryScope, text: &str) -> Result<Item> {
        self.require_user("memory add")?;
        if self.secrets(workspace).occur_in(text) {
            return Err(Error::Invalid(
                "that holds one of your keys, which is never given to a model; leave it out".to_owned(),
            ));
        }
        let source = format!("the user, {}", Timestamp::now().day());
        self.memory(workspace)?.add(scope, text, &source).map_err(Error::Invalid)
    }

    /// Removes the item with this id, or the only one that contains these words, and returns it.
    pub fn forget(&self, workspace: &Path, name: &str) -> Result<Item> {
        self.require_user("memory forget")?;
        let memory = self.memory(workspace)?;
        let item = memory.find(name).map_err(Error::NotFound)?;
        memory.remove(&item).map_err(Error::Failed)?;
        Ok(item)
    }
}
