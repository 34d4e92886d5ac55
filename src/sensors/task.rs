//! Polls the sensors on a background thread, since a driver query can block for seconds.

use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Instant;

use super::state::SensorEvent;
use super::{SensorMonitor, SensorRequest};
use crate::config::MIN_REFRESH_INTERVAL;
use crate::os;
use crate::runtime::{BackgroundTask, EventSink, JobClient};

/// Ends when the sender of its requests is dropped.
pub(super) struct SensorTask(pub Receiver<SensorRequest>);

impl BackgroundTask for SensorTask {
    type Event = SensorEvent;

    const IS_JOINED_AT_EXIT: bool = false;

    fn run(self, _: &JobClient, sink: &EventSink<SensorEvent>) {
        poll_sensors(&self.0, sink);
    }
}

fn poll_sensors(requests: &Receiver<SensorRequest>, sink: &EventSink<SensorEvent>) {
    let mut monitor = SensorMonitor::new("/".as_ref());
    let Ok(mut request) = requests.recv() else {
        return;
    };
    let mut last_read_at = Instant::now();
    let mut delay = MIN_REFRESH_INTERVAL;
    loop {
        match requests.recv_timeout(delay.saturating_sub(last_read_at.elapsed())) {
            Ok(new_request) => {
                let needs_new_data = new_request.targets != request.targets
                    || (new_request.is_detailed && !request.is_detailed);
                delay = if needs_new_data {
                    MIN_REFRESH_INTERVAL
                } else {
                    delay.min(new_request.poll_interval)
                };
                request = new_request;
            }
            Err(RecvTimeoutError::Timeout) => {
                last_read_at = Instant::now();
                delay = request.poll_interval;
                sink.send(SensorEvent(
                    monitor.read_sensors(&request, os::read_monotonic_clock()),
                ));
            }
            Err(RecvTimeoutError::Disconnected) => return,
        }
    }
}
