//! Signals to the main process.
//!
//! A front end receives a quit signal as an event, so that it can print partial results. A watchdog
//! ends the process if the front end is blocked or busy and does not react.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{OnceLock, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use signal_hook::consts::{SIGHUP, SIGINT, SIGPIPE, SIGQUIT, SIGSTOP, SIGTERM, SIGTSTP};

use super::program::get_ignored_signals;

/// The exit status after Ctrl-C.
pub const INTERRUPTED_STATUS: u8 = 128 + SIGINT as u8;
/// The exit status after a write to a pipe that has no reader.
pub const BROKEN_PIPE_STATUS: u8 = 128 + SIGPIPE as u8;
/// A second Ctrl-C in this interval exits immediately. `timeout` sends two signals at once, which
/// count as one.
const REPEATED_SIGNAL_INTERVAL: std::ops::Range<Duration> =
    Duration::from_millis(100)..Duration::from_secs(2);
/// The watchdog counts ticks, so that time spent suspended does not count.
const WATCHDOG_TICK_INTERVAL: Duration = Duration::from_millis(100);
const ACKNOWLEDGE_TIMEOUT_TICKS: u32 = 20;
const SHUTDOWN_TIMEOUT_TICKS: u32 = 100;
const EXIT_HOOK_TIMEOUT: Duration = Duration::from_millis(300);

/// Quit signals have sequence numbers from 1. These hold the latest number to reach each state.
static LAST_RECEIVED_QUIT: AtomicU64 = AtomicU64::new(0);
static LAST_ACKNOWLEDGED_QUIT: AtomicU64 = AtomicU64::new(0);
static LAST_DISMISSED_QUIT: AtomicU64 = AtomicU64::new(0);
static EXIT_HOOK: OnceLock<fn()> = OnceLock::new();

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ControlSignal {
    /// With the exit status that a shell expects. The receiver calls [`acknowledge_quit`] or
    /// [`dismiss_quit`].
    Quit(u8),
    /// Ctrl-Z.
    Stop,
}

/// Notifies the watchdog that the front end is shutting down.
pub fn acknowledge_quit() {
    LAST_ACKNOWLEDGED_QUIT.store(LAST_RECEIVED_QUIT.load(SeqCst), SeqCst);
}

/// Notifies the watchdog that the signal was forwarded to a child process, and that this process
/// keeps running.
pub fn dismiss_quit() {
    LAST_DISMISSED_QUIT.store(LAST_RECEIVED_QUIT.load(SeqCst), SeqCst);
}

/// Sets the function that runs before a forced exit, which skips destructors.
pub fn set_exit_hook(hook: fn()) {
    let _ = EXIT_HOOK.set(hook);
}

pub fn forward_signals(sink: impl Fn(ControlSignal) + Send + 'static) -> io::Result<()> {
    // A signal that was ignored at startup, as under `nohup`, stays ignored. SIGINT is the
    // exception: a script's background jobs ignore it only as a side effect of `&`.
    let is_handled =
        |signal: &i32| *signal == SIGINT || get_ignored_signals() >> (signal - 1) & 1 == 0;
    let handled = [SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP]
        .into_iter()
        .filter(is_handled);
    let mut signals = signal_hook::iterator::Signals::new(handled)?;
    thread::spawn(move || {
        let mut quit_at: Option<Instant> = None;
        for signal in signals.forever() {
            match signal {
                SIGTSTP => sink(ControlSignal::Stop),
                // A closed terminal sends SIGHUP twice anyway.
                SIGINT | SIGTERM
                    if quit_at
                        .is_some_and(|time| REPEATED_SIGNAL_INTERVAL.contains(&time.elapsed())) =>
                {
                    force_exit(signal)
                }
                _ => {
                    start_watchdog(signal);
                    sink(ControlSignal::Quit(128 + signal as u8));
                }
            }
            quit_at = (signal != SIGTSTP).then(Instant::now);
        }
    });
    Ok(())
}

/// For a terminal in raw mode, where Ctrl-C is a key and raises no signal.
pub fn start_interrupt_watchdog() {
    start_watchdog(SIGINT);
}

fn start_watchdog(signal: i32) {
    let sequence_number = LAST_RECEIVED_QUIT.fetch_add(1, SeqCst) + 1;
    thread::spawn(move || run_watchdog(sequence_number, signal));
}

fn run_watchdog(sequence_number: u64, signal: i32) {
    for tick in 1..=SHUTDOWN_TIMEOUT_TICKS {
        thread::sleep(WATCHDOG_TICK_INTERVAL);
        if LAST_DISMISSED_QUIT.load(SeqCst) >= sequence_number {
            return;
        }
        if tick >= ACKNOWLEDGE_TIMEOUT_TICKS
            && LAST_ACKNOWLEDGED_QUIT.load(SeqCst) < sequence_number
        {
            break;
        }
    }
    force_exit(signal);
}

/// Workers exit when their sockets close.
fn force_exit(signal: i32) -> ! {
    if let Some(hook) = EXIT_HOOK.get() {
        // The hook may block on the same terminal as the front end.
        let (sender, receiver) = mpsc::channel();
        thread::spawn(move || {
            hook();
            let _ = sender.send(());
        });
        let _ = receiver.recv_timeout(EXIT_HOOK_TIMEOUT);
    }
    signal_hook::low_level::exit(128 + signal)
}

/// Returns when the shell continues the process.
pub fn suspend_process() {
    let _guard = super::introspection::block_interrupts();
    let _ = signal_hook::low_level::raise(SIGSTOP);
}
