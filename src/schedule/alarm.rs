//! Sleeps until a time on the wall clock.

use crate::messages::Timestamp;

/// Sleeps until `time`. It may return early if the clock is set back.
///
/// An ordinary timer stands still during a suspend, and does not notice when the clock is set forward, so a timer
/// that follows the wall clock runs beside it.
pub async fn until(time: Timestamp) {
    let wall_clock_timer = async {
        if follow_wall_clock(time).await.is_err() || Timestamp::now() < time {
            std::future::pending::<()>().await;
        }
    };
    tokio::select! {
        () = wall_clock_timer => {}
        () = tokio::time::sleep(time.since(Timestamp::now()).min(LONGEST_SLEEP)) => {}
    }
}

const LONGEST_SLEEP: std::time::Duration =
    std::time::Duration::from_secs(if cfg!(target_os = "linux") { 86_400 } else { 30 });

#[cfg(target_os = "linux")]
async fn follow_wall_clock(time: Timestamp) -> std::io::Result<()> {
    use rustix::time::{
        Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
        timerfd_settime,
    };

    let timer = timerfd_create(TimerfdClockId::Realtime, TimerfdFlags::NONBLOCK | TimerfdFlags::CLOEXEC)?;
    let it_value = Timespec { tv_sec: time.0 / 1000, tv_nsec: time.0 % 1000 * 1_000_000 };
    timerfd_settime(
        &timer,
        TimerfdTimerFlags::ABSTIME,
        &Itimerspec { it_interval: Timespec::default(), it_value },
    )?;
    // The pipe's reader is the one safe way to have tokio watch a descriptor that it did not open.
    tokio::net::unix::pipe::Receiver::from_owned_fd_unchecked(timer)?.readable().await
}

#[cfg(not(target_os = "linux"))]
async fn follow_wall_clock(_: Timestamp) -> std::io::Result<()> {
    Err(std::io::ErrorKind::Unsupported.into())
}
