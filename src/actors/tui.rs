//! The `ui` actor of a TUI: hands it keys, news and events. A new incarnation rebuilds the view from the events.

use std::io;
use std::panic::resume_unwind;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::time::{Instant, sleep_until};

use super::supervision::{Address, ChildSpec, Tasks, Worker};
use super::{SessionHost, ui};
use crate::journal::{self, Journal};
use crate::messages::{Event, StopCause};
use crate::sandbox::suspend_process_group;
use crate::ui::tui::{Keyboard, Next, Tui, UiInput, UiRequest, UiUpdate};

/// Events are drawn no more often than this. Keys are drawn at once.
const FRAME: Duration = Duration::from_millis(16);

/// What outlasts the actor: the terminal, what the user has typed, and the lines to the rest of the process.
struct TuiState {
    tui: Mutex<Tui>,
    sources: tokio::sync::Mutex<Sources>,
    wishes: UnboundedSender<UiRequest>,
}

struct Sources {
    keyboard: Keyboard,
    news: UnboundedReceiver<UiUpdate>,
    /// Of the session that is shown.
    events: Option<mpsc::Receiver<Vec<Event>>>,
    resized: Signal,
    continued: Signal,
}

struct TuiHost(Arc<SessionHost>, Arc<TuiState>);

impl SessionHost {
    /// A stage whose front end is this TUI. It sends `wishes`, and hears what became of them from `news`.
    pub async fn with_tui(
        journal: &Journal,
        tui: Tui,
        wishes: UnboundedSender<UiRequest>,
        news: UnboundedReceiver<UiUpdate>,
    ) -> io::Result<Arc<Self>> {
        let sources = Sources {
            keyboard: Keyboard::new()?,
            news,
            events: None,
            resized: signal(SignalKind::window_change())?,
            continued: signal(SignalKind::from_raw(signal_hook::consts::SIGCONT))?,
        };
        let console = Arc::new(TuiState { tui: Mutex::new(tui), sources: sources.into(), wishes });
        let stage = Self::new(journal, true);
        let shared = stage.clone();
        stage.plant(Some(ChildSpec::worker(ui::ID, ui::ID, &Address::default(), move || {
            TuiHost(shared.clone(), console.clone())
        })));
        stage.start().await?;
        Ok(stage)
    }
}

impl Worker for TuiHost {
    type Message = ();

    fn start(&mut self, tasks: &mut Tasks<()>) -> journal::Result<()> {
        let (present, console) = (self.0.audience.join(), self.1.clone());
        tasks.spawn(async move {
            let _present = present;
            console.clone().attend().await;
            // The terminal has gone.
            let _ = console.wishes.send(UiRequest::Quit(StopCause::Shutdown));
        });
        Ok(())
    }
}

impl TuiState {
    async fn attend(self: Arc<Self>) -> Option<()> {
        let mut sources = self.sources.lock().await;
        let mut cues = vec![UiInput::Start];
        loop {
            let began = Instant::now();
            let next = self.clone().step(cues).await.ok()?;
            // A slow frame must not take the core from the agents.
            let rested = Instant::now() + FRAME.max(began.elapsed());
            cues = match next {
                Next::Suspend => {
                    suspend_process_group();
                    vec![UiInput::Continued]
                }
                next => sources.gather(next, rested).await?,
            };
        }
    }

    /// Works on another thread, since a terminal that does not read blocks its writer.
    async fn step(self: Arc<Self>, cues: Vec<UiInput>) -> io::Result<Next> {
        let work = move || {
            let mut tui = self.tui.lock().unwrap_or_else(PoisonError::into_inner);
            tui.step(cues, |wish| drop(self.wishes.send(wish)))
        };
        tokio::task::spawn_blocking(work).await.unwrap_or_else(|error| match error.try_into_panic() {
            Ok(panic) => resume_unwind(panic),
            Err(cancelled) => Err(cancelled.into()),
        })
    }
}

impl Sources {
    /// Waits for one cue, and takes whatever else is ready. Events wait until `rested`.
    async fn gather(&mut self, next: Next, rested: Instant) -> Option<Vec<UiInput>> {
        let tick = if let Next::Within(time) = next { Some(Instant::now() + time) } else { None };
        let events = async {
            let events = self.events.as_mut()?;
            sleep_until(rested).await;
            events.recv().await
        };
        let first = tokio::select! {
            biased;
            inputs = self.keyboard.next(), if next != Next::Lent => UiInput::Inputs(inputs?),
            news = self.news.recv() => UiInput::News(news?),
            _ = self.resized.recv() => UiInput::Tick,
            _ = self.continued.recv() => UiInput::Continued,
            Some(events) = events => UiInput::Events(events),
            () = sleep_until(tick.unwrap_or(rested)), if tick.is_some() => UiInput::Tick,
        };
        let mut cues = vec![first];
        cues.extend(std::iter::from_fn(|| self.news.try_recv().ok()).map(UiInput::News));
        for cue in &mut cues {
            if let UiInput::News(UiUpdate::Opened(_, events)) = cue {
                self.events = events.take();
            }
        }
        cues.extend(std::iter::from_fn(|| self.events.as_mut()?.try_recv().ok()).map(UiInput::Events));
        Some(cues)
    }
}
