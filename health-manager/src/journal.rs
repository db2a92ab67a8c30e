//! Writes events and crash history just after the fact, so that no restart waits for a commit.
//!
//! What a leader decided in one epoch is never written, or sent, in another: a different leader may
//! have come in between.

use std::{
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use tokio::{sync::Notify, task::JoinHandle};
use tokio_util::sync::CancellationToken;
use upkeep_daemon::{Bus, Health, clock};
use upkeep_model::{Event, Span, Time, TokenBucket};
use upkeep_protocol::Message;
use upkeep_store::{Fence, Journal, Store};

/// Keeps Postgres off the CPU until the replacement is running, and gathers a batch meanwhile.
const WRITE_DELAY: Duration = Duration::from_millis(10);
/// A write takes eight round trips however little it holds, so a busy manager makes few and large.
const WRITES_A_SECOND: u32 = 25;
const LAST_WRITE_TIMEOUT: Duration = Duration::from_secs(2);
/// While the database is away, newer events than these are only logged.
const MAX_EVENTS_WAITING: usize = 200_000;
const MAX_WRITTEN_AT_ONCE: usize = 2000;

pub struct Writer {
    backlog: Arc<Backlog>,
    task: JoinHandle<()>,
}

#[derive(Default)]
struct Backlog {
    waiting: Mutex<Batch>,
    grew: Notify,
    /// A message waits for the next write.
    is_awaited: Notify,
    closed: CancellationToken,
}

#[derive(Default)]
struct Batch {
    /// `None` for a manager that only observes, and has only events.
    fence: Option<Fence>,
    journal: Journal,
    /// To publish once the journal, and all before it, is stored.
    messages: Vec<Message>,
}

impl Writer {
    pub fn spawn(store: Store, bus: Bus, health: Health, events_kept: u32) -> Writer {
        let backlog = Arc::new(Backlog::default());
        let task = tokio::spawn({
            let backlog = backlog.clone();
            async move {
                let mut turns = TokenBucket::full(WRITES_A_SECOND, WRITES_A_SECOND, clock::now());
                while let Some(Batch { fence, journal, messages }) = backlog.next_batch().await {
                    let write = || async {
                        match &fence {
                            Some(fence) => {
                                store
                                    .write_journal(fence, &journal, clock::now(), events_kept)
                                    .await
                            }
                            None => {
                                store.add_events(&journal.events, events_kept).await.map(|()| true)
                            }
                        }
                    };
                    if !health.persist("writing history", write).await {
                        tracing::warn!(
                            events = journal.events.len(),
                            "not stored: another manager leads"
                        );
                        continue;
                    }
                    for message in messages {
                        bus.publish(&message).await;
                    }
                    turns.take(clock::now(), 1);
                    backlog.rest_until(turns.next_token_at()).await;
                }
            }
        });
        Writer { backlog, task }
    }

    /// Events are kept, as they did happen.
    pub fn begin_epoch(&self, fence: Fence) {
        let mut waiting = self.backlog.lock();
        let journal =
            Journal { events: std::mem::take(&mut waiting.journal.events), ..Journal::default() };
        *waiting = Batch { fence: Some(fence), journal, messages: Vec::new() };
    }

    pub fn save(&self, change: impl FnOnce(&mut Journal)) {
        change(&mut self.backlog.lock().journal);
        self.backlog.grew.notify_one();
    }

    /// Says whether there was room for it.
    pub fn record(&self, event: Event) -> bool {
        let has_room = self.backlog.lock().journal.events.len() < MAX_EVENTS_WAITING;
        if has_room {
            self.save(|journal| journal.events.push(event));
        }
        has_room
    }

    /// What is dropped for want of room is asked for, or decided, again.
    pub fn publish_once_stored(&self, message: Message) {
        let messages = &mut self.backlog.lock().messages;
        // The end of a rollout is requested each second for as long as the database is away.
        let is_repeat = matches!(message, Message::Request(..)) && messages.contains(&message);
        if !is_repeat && messages.len() < MAX_EVENTS_WAITING {
            messages.push(message);
            self.backlog.is_awaited.notify_one();
            self.backlog.grew.notify_one();
        }
    }

    pub async fn finish(mut self) {
        self.backlog.closed.cancel();
        let _ = tokio::time::timeout(LAST_WRITE_TIMEOUT, &mut self.task).await;
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Backlog {
    fn lock(&self) -> MutexGuard<'_, Batch> {
        self.waiting.lock().expect("nothing panics with this held")
    }

    async fn rest_until(&self, turn: Time) {
        let is_behind = {
            let journal = &self.lock().journal;
            journal.events.len().max(journal.slots.len()) >= MAX_WRITTEN_AT_ONCE
        };
        let pause = turn.since(clock::now());
        if !is_behind && pause > Span::ZERO {
            let rest = tokio::time::timeout(pause.into(), self.is_awaited.notified());
            self.closed.run_until_cancelled(rest).await;
        }
    }

    /// `None` once it is closed and empty.
    async fn next_batch(&self) -> Option<Batch> {
        loop {
            let batch = self.take();
            if !batch.journal.is_empty() || !batch.messages.is_empty() {
                return Some(batch);
            }
            if self.closed.is_cancelled() {
                return None;
            }
            tokio::select! {
                () = self.grew.notified() => tokio::time::sleep(WRITE_DELAY).await,
                () = self.closed.cancelled() => {}
            }
        }
    }

    fn take(&self) -> Batch {
        let Batch { fence, journal, messages } = &mut *self.lock();
        let events = match journal.events.len() {
            ..=MAX_WRITTEN_AT_ONCE => std::mem::take(&mut journal.events),
            // Not `split_off`, which would hold a long backlog twice.
            _ => journal.events.drain(..MAX_WRITTEN_AT_ONCE).collect(),
        };
        let taken = Journal {
            slots: std::iter::from_fn(|| journal.slots.pop_first())
                .take(MAX_WRITTEN_AT_ONCE)
                .collect(),
            claims: std::mem::take(&mut journal.claims),
            lost: std::mem::take(&mut journal.lost),
            events,
        };
        let messages = if journal.is_empty() { std::mem::take(messages) } else { Vec::new() };
        Batch { fence: fence.clone(), journal: taken, messages }
    }
}
