//! This machine's clipboard. The TUI also asks the terminal to copy, which is what works over SSH.

use std::sync::{Arc, Mutex, PoisonError};

use crate::cli::{Error, Result};
use crate::config::Environment;
use crate::images;
use crate::sandbox::KeeperPool;
use crate::ui::tui::{DraftAttachment, UiUpdate};

/// Opened at its first use, and then kept: under X11, what is copied lasts only as long as its owner.
#[derive(Clone, Default)]
pub struct Clipboard(Arc<Mutex<Option<arboard::Clipboard>>>);

impl Clipboard {
    /// Work that blocks. It gives an image if there is one, and otherwise text.
    pub fn paste(&self) -> impl FnOnce() -> Result<UiUpdate> + use<> {
        let clipboard = self.clone();
        move || {
            match clipboard.with(|open| open.get_image().map(Ok).or_else(|_| open.get_text().map(Err))) {
            Ok(Ok(image)) => {
                let file = images::from_rgba(image.width, image.height, image.bytes.into_owned()).and_then(images::prepare);
                let file = file.map_err(|problem| Error::Usage(format!("the clipboard's image {problem}")))?;
                Ok(UiUpdate::Attached(DraftAttachment::Image(file.bytes.into())))
            }
            Ok(Err(text)) => Ok(UiUpdate::Pasted(text.replace("\r\n", "\n"))),
            Err(arboard::Error::ContentNotAvailable) => Err(Error::Usage("the clipboard holds no image and no text".to_owned())),
            Err(_) => Err(Error::Failed(
                "no clipboard can be reached from here; paste text with your terminal's own key, and attach an image with @".to_owned(),
            )),
        }
        }
    }

    /// Each way is tried, and none can tell whether it has reached the user.
    pub fn copy(
        &self,
        env: &Environment,
        keeper_pool: KeeperPool,
        text: String,
    ) -> impl Future<Output = ()> + use<> {
        let (clipboard, is_in_tmux) = (self.clone(), env.get("TMUX").is_some());
        async move {
            if is_in_tmux {
                let _ = keeper_pool.copy_in_tmux(&text).await;
            }
            tokio::task::spawn_blocking(move || clipboard.with(|open| open.set_text(text)));
        }
    }

    fn with<T>(
        &self,
        work: impl FnOnce(&mut arboard::Clipboard) -> std::result::Result<T, arboard::Error>,
    ) -> std::result::Result<T, arboard::Error> {
        let mut kept = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let open = kept.take().map_or_else(arboard::Clipboard::new, Ok)?;
        work(kept.insert(open))
    }
}
