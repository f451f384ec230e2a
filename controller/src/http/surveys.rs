//! Runs the passes over every node that `/ports` needs, a short slice at a time, and keeps their index fresh.

use std::{
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use jiff::Timestamp;
use portdrift_audit::ports::{Inputs, PortIndex, Survey};

use super::reading::{Problem, read_whole_cluster};
use crate::context::Context;

/// After this long, the watches, the audit and the other readers get their turn.
const SLICE: Duration = Duration::from_millis(50);
const REFRESH_PAUSE: Duration = Duration::from_millis(500);

pub(super) async fn run<S>(context: &Context, mut survey: S) -> Result<S::Result, Problem>
where
    S: Survey<Result: Send> + Send + 'static,
{
    loop {
        let index = context.port_index.clone();
        let slice = read_whole_cluster(context, move |cluster, audit| {
            let inputs = Inputs { cluster, probes: &audit.probes, now: Timestamp::now() };
            survey.advance(inputs, &mut lock(&index), &mut slice_timer()).ok_or(survey)
        });
        match slice.await? {
            Ok(result) => return Ok(result),
            Err(paused) => survey = paused,
        }
    }
}

/// Summarises each node soon after it changes, so that a request finds little left to do.
pub(crate) async fn keep_index_fresh(context: Context) {
    loop {
        let index = context.port_index.clone();
        let slice = read_whole_cluster(&context, move |cluster, _| {
            lock(&index).refresh(cluster, Timestamp::now(), slice_timer())
        });
        let is_paused = matches!(slice.await, Ok(false));
        if !is_paused {
            tokio::time::sleep(REFRESH_PAUSE).await;
        }
    }
}

/// Tells whether a slice is over. It starts at the first question, so that every slice gets past its preparations.
fn slice_timer() -> impl FnMut() -> bool {
    let mut began = None;
    move || began.get_or_insert_with(Instant::now).elapsed() >= SLICE
}

fn lock(index: &Mutex<PortIndex>) -> MutexGuard<'_, PortIndex> {
    index.lock().unwrap_or_else(PoisonError::into_inner)
}
