//! Feeds a front end. Its place in the events is kept outside the actor, so a crash shows nothing twice.

use std::io;
use std::sync::{Arc, Mutex, PoisonError};

use tokio::sync::broadcast::Receiver;
use tokio::sync::broadcast::error::TryRecvError;

use super::count_guard::CountGuard;
use super::session::RunContext;
use super::supervision::{Address, ChildSpec, Tasks, Worker};
use crate::journal::{Feed, FeedUpdate};
use crate::messages::{Entry, Event, EventKind, Outcome, Seq, StopCause};
use crate::ui::{EventSink, keyboard};

pub const ID: &str = "ui";

/// A screen and its place in the events. Writing to it blocks while its reader does not read.
pub struct Display {
    inner: Mutex<Inner>,
    has_keyboard: bool,
}

struct Inner {
    screen: EventSink,
    feed: Feed,
    signals: Receiver<FeedUpdate>,
}

impl Display {
    pub fn new(screen: EventSink, feed: Feed, signals: Receiver<FeedUpdate>) -> Self {
        Self { has_keyboard: !screen.is_embedded(), inner: Mutex::new(Inner { screen, feed, signals }) }
    }

    /// Shows all that is new, and then the end of the run if it is given. Works on another thread.
    pub async fn refresh(self: Arc<Self>, end: Option<Event>) -> io::Result<()> {
        let work = move || {
            let mut inner = self.inner.lock().unwrap_or_else(PoisonError::into_inner);
            inner.show_news()?;
            let Some(end) = end else { return Ok(()) };
            inner.show_stored(Seq::END)?;
            inner.screen.show(end)
        };
        match tokio::task::spawn_blocking(work).await.map_err(|error| error.try_into_panic()) {
            Ok(result) => result,
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            Err(Err(cancelled)) => Err(cancelled.into()),
        }
    }
}

impl Inner {
    fn show_news(&mut self) -> io::Result<()> {
        loop {
            match self.signals.try_recv() {
                Ok(FeedUpdate::Live(event)) => self.screen.show(event)?,
                Ok(FeedUpdate::Stored(target)) => self.show_stored(target)?,
                Err(TryRecvError::Lagged(_)) => self.show_stored(Seq::END)?,
                Err(TryRecvError::Empty | TryRecvError::Closed) => return Ok(()),
            }
        }
    }

    /// A journal that cannot be read stops the session through its other users, and the end must still be shown.
    fn show_stored(&mut self, target: Seq) -> io::Result<()> {
        while let Ok(Some(events)) = self.feed.advance(target) {
            events.into_iter().try_for_each(|event| self.screen.show(event))?;
        }
        Ok(())
    }
}

#[derive(Clone)]
pub struct Ui {
    session: Arc<RunContext>,
    display: Arc<Display>,
}

pub fn child(session: &Arc<RunContext>, display: &Arc<Display>) -> ChildSpec {
    let ui = Ui { session: session.clone(), display: display.clone() };
    ChildSpec::worker(ID, ID, &Address::default(), move || ui.clone())
}

impl Worker for Ui {
    type Message = ();

    fn start(&mut self, tasks: &mut Tasks<()>) -> crate::journal::Result<()> {
        if self.display.has_keyboard && keyboard::is_ours() {
            tasks.spawn(answer_questions(self.session.clone(), self.session.stage.audience.join()));
        }
        let Self { session, display } = self.clone();
        let mut doorbell = session.registry.signals.subscribe();
        tasks.spawn(async move {
            let error = loop {
                if let Err(error) = display.clone().refresh(None).await {
                    break error;
                }
                let _ = doorbell.recv().await;
                // One refresh shows everything up to now.
                doorbell = doorbell.resubscribe();
            };
            session.end(match error.kind() {
                io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded | io::ErrorKind::FileTooLarge => {
                    Outcome::Paused { reason: format!("the output cannot be written: {error}") }
                }
                // Whoever read the events has gone.
                _ => Outcome::Interrupted { cause: StopCause::Shutdown },
            });
        });
        Ok(())
    }
}

/// The terminal is read only while a question is open, so what the user types ahead stays the shell's.
async fn answer_questions(session: Arc<RunContext>, _present: CountGuard) {
    loop {
        session.stage.audience.until_asked(true).await;
        tokio::select! {
            () = session.stage.audience.until_asked(false) => {}
            line = keyboard::read_line() => {
                let Some(line) = line else { return };
                let text = session.services.secrets.hide(&line).into_owned();
                store_typed(&session, text);
            }
        }
    }
}

fn store_typed(session: &RunContext, text: String) {
    let stored = match session.log.query(|journal, id| journal.typed_answer(id, text)) {
        Ok((agent, Entry::Decided(decision))) => session
            .log
            .journal()
            .decide(&session.info.id, &agent, decision)
            .inspect(|()| session.stage.announce()),
        typed => typed.and_then(|(agent, message)| session.log.append(&agent, message)),
    };
    if let Err(error) = stored {
        session.preview(None, EventKind::Warning { text: error.to_string() });
    }
}
