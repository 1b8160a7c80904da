//! The `ui` actor of a TUI, which hands it keys, updates and events. After a restart, the view is rebuilt from the
//! events.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::time::{Instant, sleep_until};

use super::output_thread::OutputThread;
use crate::actors::runtime::Runtime;
use crate::actors::session::{Lifetime, SessionHost, UI_ACTOR};
use crate::actors::supervision::{Address, ChildSpec, Tasks, Worker};
use crate::journal::{self, Journal};
use crate::messages::{Event, StopCause};
use crate::sandbox::suspend_process_group;
use crate::ui::tui::{Keyboard, NextFrame, Tui, UiInput, UiRequest, UiUpdate};

/// Events are drawn no more often than this. Keys are drawn at once.
const FRAME_INTERVAL: Duration = Duration::from_millis(16);

/// The state that outlasts the actor: the terminal, what the user has typed, and the channels to the rest of the
/// process.
struct TuiState {
    tui: Mutex<Tui>,
    sources: tokio::sync::Mutex<Sources>,
    requests: UnboundedSender<UiRequest>,
    thread: OutputThread,
}

/// The sources of the TUI's inputs.
struct Sources {
    keyboard: Keyboard,
    updates: UnboundedReceiver<UiUpdate>,
    /// The events of the session that is shown.
    events: Option<mpsc::Receiver<Vec<Event>>>,
    resized: Signal,
    continued: Signal,
}

/// A TUI, and the channels through which it makes its requests and hears what became of them.
pub struct TuiActor {
    pub tui: Tui,
    pub requests: UnboundedSender<UiRequest>,
    pub updates: UnboundedReceiver<UiUpdate>,
}

struct TuiWorker {
    host: Arc<SessionHost>,
    state: Arc<TuiState>,
}

impl TuiActor {
    /// Starts a host that stays open between runs, with this TUI as its front end.
    pub async fn start(self, runtime: &Arc<Runtime>, journal: &Journal) -> io::Result<Arc<SessionHost>> {
        let sources = Sources {
            keyboard: Keyboard::new()?,
            updates: self.updates,
            events: None,
            resized: signal(SignalKind::window_change())?,
            continued: signal(SignalKind::from_raw(signal_hook::consts::SIGCONT))?,
        };
        let state = Arc::new(TuiState {
            tui: Mutex::new(self.tui),
            sources: sources.into(),
            requests: self.requests,
            thread: OutputThread::start()?,
        });
        let host = SessionHost::new(runtime, journal, Lifetime::Interactive);
        let shared = host.clone();
        let make = move || TuiWorker { host: shared.clone(), state: state.clone() };
        host.start(Some(ChildSpec::worker(UI_ACTOR, UI_ACTOR, &Address::default(), make))).await?;
        Ok(host)
    }
}

impl Worker for TuiWorker {
    type Message = ();

    fn start(&mut self, tasks: &mut Tasks<()>) -> journal::Result<()> {
        let present = self.host.channel.responders.join();
        let state = self.state.clone();
        tasks.spawn(async move {
            let _present = present;
            state.clone().run().await;
            // The terminal has gone.
            let _ = state.requests.send(UiRequest::Quit(StopCause::Shutdown));
        });
        Ok(())
    }
}

impl TuiState {
    /// Draws frames until the terminal or a source of input is gone.
    async fn run(self: Arc<Self>) -> Option<()> {
        let mut sources = self.sources.lock().await;
        let mut inputs = vec![UiInput::Start];
        loop {
            let began = Instant::now();
            let next = self.clone().step(inputs).await.ok()?;
            // A slow frame must not take the core from the agents.
            let events_after = Instant::now() + FRAME_INTERVAL.max(began.elapsed());
            inputs = match next {
                NextFrame::Suspend => {
                    suspend_process_group();
                    vec![UiInput::Continued]
                }
                next => sources.gather(next, events_after).await?,
            };
        }
    }

    /// Hands the inputs to the TUI, which then draws a frame.
    async fn step(self: Arc<Self>, inputs: Vec<UiInput>) -> io::Result<NextFrame> {
        let state = self.clone();
        let send = |state: &Self, request| {
            // The receiver is gone only while the process quits.
            let _ = state.requests.send(request);
        };
        self.thread.run(move || state.tui.lock().step(inputs, |request| send(&state, request))).await
    }
}

impl Sources {
    /// Waits for one input, and then takes whatever else is ready. Events alone do not end the wait before
    /// `events_after`.
    async fn gather(&mut self, next: NextFrame, events_after: Instant) -> Option<Vec<UiInput>> {
        let tick = if let NextFrame::Within(time) = next { Some(Instant::now() + time) } else { None };
        let events = async {
            let events = self.events.as_mut()?;
            sleep_until(events_after).await;
            events.recv().await
        };
        let first = tokio::select! {
            biased;
            keys = self.keyboard.next(), if next != NextFrame::EditorOpen => UiInput::Inputs(keys?),
            updates = self.updates.recv() => UiInput::Update(updates?),
            _ = self.resized.recv() => UiInput::Tick,
            _ = self.continued.recv() => UiInput::Continued,
            Some(events) = events => UiInput::Events(events),
            () = sleep_until(tick.unwrap_or(events_after)), if tick.is_some() => UiInput::Tick,
        };
        let mut inputs = vec![first];
        inputs.extend(std::iter::from_fn(|| self.updates.try_recv().ok()).map(UiInput::Update));
        for input in &mut inputs {
            if let UiInput::Update(UiUpdate::Opened(_, events)) = input {
                self.events = events.take();
            }
        }
        inputs.extend(std::iter::from_fn(|| self.events.as_mut()?.try_recv().ok()).map(UiInput::Events));
        Some(inputs)
    }
}
