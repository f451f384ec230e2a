//! Sends large answers part by part. Only a few are in memory at once, and a slow reader holds up no other.

use std::{collections::VecDeque, pin::pin, sync::Mutex, time::Duration};

use axum::{body::Bytes, http::StatusCode};
use futures::{Stream, StreamExt, stream};
use tokio::{
    sync::{Semaphore, SemaphorePermit, mpsc, oneshot},
    time::{Instant, timeout},
};

use super::reading::{Problem, internal, take_turn};

/// A piece is copied out of its part, so a reader that was cut off keeps only this much in memory.
const PIECE_BYTES: usize = 64 * 1024;
/// A reader counts as slow once its answer has waited this long for it, in all.
const PATIENCE: Duration = Duration::from_secs(1);
const RETRY_TIME: Duration = Duration::from_millis(100);

/// The answers that are under way. When all places are taken, the reader that has been slow the longest is cut off.
pub(super) struct Outbox {
    places: Semaphore,
    /// Dropping an entry cuts its reader off.
    slow_readers: Mutex<VecDeque<oneshot::Sender<()>>>,
}

/// The right to send one answer.
pub(super) struct Place {
    outbox: &'static Outbox,
    _permit: SemaphorePermit<'static>,
}

impl Outbox {
    pub const fn new(places: usize) -> Self {
        Self { places: Semaphore::const_new(places), slow_readers: Mutex::new(VecDeque::new()) }
    }

    pub async fn take_place(&'static self) -> Result<Place, Problem> {
        let mut turn = pin!(take_turn(&self.places));
        loop {
            if self.places.available_permits() == 0 {
                self.with_slow_readers(|readers| drop(readers.pop_front()));
            }
            if let Ok(permit) = timeout(RETRY_TIME, &mut turn).await {
                return Ok(Place { outbox: self, _permit: permit? });
            }
        }
    }

    fn with_slow_readers(&self, change: impl FnOnce(&mut VecDeque<oneshot::Sender<()>>)) {
        if let Ok(mut readers) = self.slow_readers.lock() {
            readers.retain(|reader| !reader.is_closed());
            change(&mut readers);
        }
    }
}

impl Place {
    /// The body of the answer. It ends in an error if it is not whole, so that the client can tell.
    pub fn send(
        self,
        parts: impl Stream<Item = Result<Vec<u8>, Problem>> + Send + 'static,
    ) -> impl Stream<Item = Result<Bytes, Problem>> {
        let (pieces, mut received) = mpsc::channel(1);
        let sending = tokio::spawn(self.forward(parts, pieces));
        let failure = stream::once(sending).filter_map(async |end| end.map_err(internal).flatten().err().map(Err));
        stream::poll_fn(move |context| received.poll_recv(context)).map(Ok).chain(failure)
    }

    async fn forward(
        self,
        parts: impl Stream<Item = Result<Vec<u8>, Problem>>,
        pieces: mpsc::Sender<Bytes>,
    ) -> Result<(), Problem> {
        let (mut parts, mut waited) = (pin!(parts), Duration::ZERO);
        let (ticket, mut cut_off) = oneshot::channel();
        let mut ticket = Some(ticket);
        while let Some(part) = parts.next().await {
            for piece in part?.chunks(PIECE_BYTES) {
                let (mut sent, began) = (pin!(pieces.send(Bytes::copy_from_slice(piece))), Instant::now());
                loop {
                    tokio::select! {
                        result = &mut sent => break result.map_err(internal)?,
                        _ = &mut cut_off => return Err(too_slow()),
                        () = tokio::time::sleep(PATIENCE.saturating_sub(waited)), if ticket.is_some() => {
                            self.outbox.with_slow_readers(|readers| readers.extend(ticket.take()));
                        }
                    }
                }
                waited += began.elapsed();
            }
        }
        Ok(())
    }
}

fn too_slow() -> Problem {
    Problem(StatusCode::SERVICE_UNAVAILABLE, "the client reads too slowly, and other requests are waiting".to_owned())
}

#[cfg(test)]
mod tests {
    use futures::TryStreamExt;

    use super::*;

    const SIZE: usize = 10 * PIECE_BYTES;

    async fn start(outbox: &'static Outbox) -> impl Stream<Item = Result<Bytes, Problem>> {
        outbox.take_place().await.unwrap().send(stream::iter([Ok(vec![0; SIZE / 2]), Ok(vec![0; SIZE / 2])]))
    }

    async fn read(body: impl Stream<Item = Result<Bytes, Problem>>) -> Option<usize> {
        body.try_fold(0, async |size, piece| Ok(size + piece.len())).await.ok()
    }

    #[tokio::test]
    async fn only_the_reader_that_paused_first_is_cut_off_and_only_when_its_place_is_needed() {
        static OUTBOX: Outbox = Outbox::new(2);
        let first = start(&OUTBOX).await;
        tokio::time::sleep(RETRY_TIME).await;
        let second = start(&OUTBOX).await;
        tokio::time::sleep(PATIENCE + RETRY_TIME).await;

        assert_eq!(read(start(&OUTBOX).await).await, Some(SIZE));
        assert_eq!((read(first).await, read(second).await), (None, Some(SIZE)));
    }
}
