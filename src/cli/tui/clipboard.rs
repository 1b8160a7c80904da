//! Reads and writes this machine's clipboard. The TUI also asks the terminal to copy, which works over SSH
//! too.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::cli::{Error, Result};
use crate::config::Environment;
use crate::images;
use crate::sandbox::KeeperPool;
use crate::ui::tui::{DraftAttachment, UiUpdate};

const UNREACHABLE: &str = "no clipboard can be reached from here; paste text with your terminal's own key, and \
                           attach an image with @";

/// A handle to the system's clipboard. It is opened at its first use and then kept open, because under X11
/// copied text lasts only as long as its owner.
#[derive(Clone, Default)]
pub struct Clipboard(Arc<Mutex<Option<arboard::Clipboard>>>);

enum Content {
    Image(arboard::ImageData<'static>),
    Text(String),
}

impl Clipboard {
    /// Returns a function that reads the clipboard, and blocks while it does. The function gives an image if
    /// there is one, and otherwise text.
    pub fn paste(&self) -> impl FnOnce() -> Result<UiUpdate> + use<> {
        let clipboard = self.clone();
        move || clipboard.read()
    }

    fn read(&self) -> Result<UiUpdate> {
        let content = self.with(|clipboard| match clipboard.get_image() {
            Ok(image) => Ok(Content::Image(image)),
            Err(_) => clipboard.get_text().map(Content::Text),
        });
        match content {
            Ok(Content::Image(image)) => {
                let file = images::from_rgba(image.width, image.height, image.bytes.into_owned())
                    .and_then(images::prepare);
                let file =
                    file.map_err(|problem| Error::Usage(format!("the clipboard's image {problem}")))?;
                Ok(UiUpdate::Attached(DraftAttachment::Image(file.bytes.into())))
            }
            Ok(Content::Text(text)) => Ok(UiUpdate::Pasted(text.replace("\r\n", "\n"))),
            Err(arboard::Error::ContentNotAvailable) => {
                Err(Error::Usage("the clipboard holds no image and no text".to_owned()))
            }
            Err(_) => Err(Error::Failed(UNREACHABLE.to_owned())),
        }
    }

    /// Copies text to tmux's buffer and to the system's clipboard. It tries both and reports no failure,
    /// since neither can tell whether the text has reached the user.
    pub fn copy(
        &self,
        env: &Environment,
        keeper_pool: KeeperPool,
        text: String,
    ) -> impl Future<Output = ()> + use<> {
        let clipboard = self.clone();
        let is_in_tmux = env.get("TMUX").is_some();
        async move {
            if is_in_tmux {
                let _ = keeper_pool.copy_in_tmux(&text).await;
            }
            tokio::task::spawn_blocking(move || clipboard.with(|open| open.set_text(text)));
        }
    }

    /// Calls `work` with the clipboard, and opens that first if necessary.
    fn with<T>(
        &self,
        work: impl FnOnce(&mut arboard::Clipboard) -> std::result::Result<T, arboard::Error>,
    ) -> std::result::Result<T, arboard::Error> {
        let mut slot = self.0.lock();
        let open = slot.take().map_or_else(arboard::Clipboard::new, Ok)?;
        work(slot.insert(open))
    }
}
