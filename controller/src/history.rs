//! Shares the history between replicas and with the next controller: the leader saves it, and the others merge it in.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use jiff::Timestamp;
use portdrift_audit::history::Recorder;
use portdrift_client::{Api, Error, PackedHistory};
use tokio::{
    task::spawn_blocking,
    time::{Instant, sleep},
};

use crate::{StateStore, leader::Leadership};

const SAVE_PAUSE: Duration = Duration::from_secs(1);
const READ_PAUSE: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_secs(15);
/// An unchanged history is saved this often, so that after a crash it is known until when the cluster was watched.
const HEARTBEAT: Duration = Duration::from_secs(30);
/// A large history is written less often, so that churn does not flood etcd.
const SAVED_BYTES_A_SECOND: usize = 10 * 1024;

/// This replica's history.
#[derive(Clone)]
pub(crate) struct SharedHistory {
    recorder: Arc<Mutex<Recorder>>,
    stored: Arc<tokio::sync::Mutex<Stored>>,
}

/// What this replica knows of the ConfigMap.
#[derive(Default)]
struct Stored {
    content: Option<PackedHistory>,
    /// It was read since this replica became the leader, so a write loses nothing of the last leader's.
    may_write: bool,
    /// The revision that this replica last saved, and when.
    last_save: Option<(u64, Instant)>,
}

impl SharedHistory {
    pub fn new() -> Self {
        Self { recorder: Arc::new(Mutex::new(Recorder::new(Timestamp::now()))), stored: Arc::default() }
    }

    /// An audit holds this for a while, so call it only where blocking is allowed.
    pub fn lock(&self) -> MutexGuard<'_, Recorder> {
        self.recorder.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Keeps it in step with the ConfigMap for ever.
    pub async fn share(&self, api: &Api, store: &StateStore, leadership: &Leadership) {
        let mut last_error = None;
        loop {
            let pause = self.sync(api, store, leadership.is_held()).await;
            let error = pause.as_ref().err().map(ToString::to_string);
            if error.is_some() && error != last_error {
                tracing::warn!(error, "cannot save or read the shared history, so a restart may lose it");
            }
            last_error = error;
            sleep(pause.unwrap_or(RETRY_PAUSE)).await;
        }
    }

    /// Reads or writes once, and gives the time until the next.
    pub async fn sync(&self, api: &Api, store: &StateStore, leads: bool) -> Result<Duration, Error> {
        let mut stored = self.stored.lock().await;
        stored.may_write &= leads;
        if !stored.may_write {
            let content = store.load_history(api).await?;
            if let Some(packed) = content.clone().filter(|_| content != stored.content) {
                let history = self.clone();
                _ = spawn_blocking(move || history.adopt(&packed)).await;
            }
            *stored = Stored { content, may_write: leads, last_save: None };
        }
        if !leads {
            return Ok(READ_PAUSE);
        }
        let recent_save = stored.last_save.filter(|(_, at)| at.elapsed() < HEARTBEAT);
        let (history, saved_revision) = (self.clone(), recent_save.map(|(revision, _)| revision));
        let Ok(Some((revision, packed))) = spawn_blocking(move || history.pack(saved_revision)).await else {
            return Ok(SAVE_PAUSE);
        };
        store.save_history(api, &packed).await?;
        let pause = SAVE_PAUSE + Duration::from_secs((packed.bytes() / SAVED_BYTES_A_SECOND) as u64);
        (stored.content, stored.last_save) = (Some(packed), Some((revision, Instant::now())));
        Ok(pause)
    }

    /// The leader's last save, which tells its successor until when the cluster was watched.
    pub async fn hand_over(&self, api: &Api, store: &StateStore) -> Result<(), Error> {
        self.stored.lock().await.last_save = None;
        self.sync(api, store, true).await.map(drop)
    }

    fn adopt(&self, packed: &PackedHistory) {
        match packed.unpack() {
            Ok(record) => self.lock().adopt(record, Timestamp::now()),
            Err(error) => tracing::warn!(%error, "the history starts over"),
        }
    }

    /// `None` when nothing is new.
    fn pack(&self, saved_revision: Option<u64>) -> Option<(u64, PackedHistory)> {
        let recorder = Some(self.lock()).filter(|recorder| Some(recorder.revision()) != saved_revision)?;
        let (revision, record) = (recorder.revision(), recorder.to_save());
        drop(recorder);
        let packed =
            PackedHistory::pack(record).inspect_err(|error| tracing::warn!(%error, "cannot compress the history"));
        Some((revision, packed.ok()?))
    }
}
