//! The `ui` actor of a headless run. Its place in the events is kept outside the actor, so a crash shows nothing twice.

use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::broadcast::Receiver;
use tokio::sync::broadcast::error::TryRecvError;

use super::output_thread::OutputThread;
use crate::actors::session::{CountGuard, RunContext, UI_ACTOR};
use crate::actors::supervision::{Address, ChildSpec, Tasks, Worker};
use crate::journal::{self, Feed, FeedUpdate};
use crate::messages::{Entry, Event, EventKind, Outcome, Seq, StopCause};
use crate::ui::{EventSink, keyboard};

/// A sink, together with its position in the session's events.
pub struct Display {
    output: Mutex<Output>,
    thread: OutputThread,
    has_keyboard: bool,
}

struct Output {
    sink: EventSink,
    feed: Feed,
    updates: Receiver<FeedUpdate>,
}

impl Display {
    pub fn new(sink: EventSink, feed: Feed, updates: Receiver<FeedUpdate>) -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            has_keyboard: !sink.is_embedded(),
            output: Mutex::new(Output { sink, feed, updates }),
            thread: OutputThread::start()?,
        }))
    }

    /// Shows all that is new, and then the end of the run if it is given.
    pub async fn refresh(self: &Arc<Self>, end: Option<Event>) -> io::Result<()> {
        let display = self.clone();
        let work = move || {
            let mut output = display.output.lock();
            output.show_updates()?;
            let Some(end) = end else { return Ok(()) };
            if let Some(error) = output.show_stored(Seq::END)? {
                let text = format!("some of the run's events cannot be shown: {error}");
                output.sink.show(Event::now(&end.session, None, EventKind::Warning { text }))?;
            }
            output.sink.show(end)
        };
        self.thread.run(work).await
    }
}

impl Output {
    fn show_updates(&mut self) -> io::Result<()> {
        loop {
            let target = match self.updates.try_recv() {
                Ok(FeedUpdate::Live(event)) => {
                    let event = *event;
                    self.sink.show(event)?;
                    continue;
                }
                Ok(FeedUpdate::Stored(target)) => target,
                Err(TryRecvError::Lagged(_)) => Seq::END,
                Err(TryRecvError::Empty | TryRecvError::Closed) => return Ok(()),
            };
            // The feed keeps its place after a failed read, so the next update tries again.
            self.show_stored(target)?;
        }
    }

    /// Shows the stored events up to `target`. Returns the error if the journal could not be read that far.
    fn show_stored(&mut self, target: Seq) -> io::Result<Option<journal::Error>> {
        loop {
            match self.feed.advance(target) {
                Ok(Some(events)) => events.into_iter().try_for_each(|event| self.sink.show(event))?,
                Ok(None) => return Ok(None),
                Err(error) => return Ok(Some(error)),
            }
        }
    }
}

#[derive(Clone)]
struct LinesActor {
    run: Arc<RunContext>,
    display: Arc<Display>,
}

pub fn child(run: &Arc<RunContext>, display: &Arc<Display>) -> ChildSpec {
    let actor = LinesActor { run: run.clone(), display: display.clone() };
    ChildSpec::worker(UI_ACTOR, UI_ACTOR, &Address::default(), move || actor.clone())
}

impl Worker for LinesActor {
    type Message = ();

    fn start(&mut self, tasks: &mut Tasks<()>) -> journal::Result<()> {
        if self.display.has_keyboard && keyboard::is_interactive() {
            tasks.spawn(answer_questions(self.run.clone(), self.run.channel.responders.join()));
        }
        let Self { run, display } = self.clone();
        let mut updates = run.channel.updates.subscribe();
        tasks.spawn(async move {
            let error = loop {
                if let Err(error) = display.refresh(None).await {
                    break error;
                }
                let _ = updates.recv().await;
                // One refresh shows everything up to now, so the other updates are dropped.
                updates = updates.resubscribe();
            };
            run.end(match error.kind() {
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

/// Reads the terminal only while a question is open, so that what the user types ahead stays the shell's.
async fn answer_questions(run: Arc<RunContext>, _present: CountGuard) {
    loop {
        run.channel.responders.until_asked(true).await;
        tokio::select! {
            () = run.channel.responders.until_asked(false) => {}
            line = keyboard::read_line() => {
                let Some(line) = line else { return };
                if let Err(error) = store_typed(&run, run.services.secrets.hide(&line).into_owned()) {
                    run.preview(None, EventKind::Warning { text: error.to_string() });
                }
            }
        }
    }
}

/// Stores a typed line, as the decision on an open approval request or else as a message.
fn store_typed(run: &RunContext, text: String) -> journal::Result<()> {
    match run.log.query(|journal, id| journal.typed_answer(id, text))? {
        (agent, Entry::Decided(decision)) => {
            run.log.journal().decide(&run.info.id, &agent, decision)?;
            run.channel.notify_stored();
            Ok(())
        }
        (agent, message) => run.log.append(&agent, message),
    }
}
