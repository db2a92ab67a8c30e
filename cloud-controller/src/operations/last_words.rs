//! The last lines of crashed instances. An agent keeps its copy for an hour and may itself be lost,
//! so they are stored a moment after the crash, well off the path of the restart.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use futures_util::{StreamExt, stream};
use tokio::sync::watch;
use upkeep_api::{LastWords, LogQuery};
use upkeep_model::Witness;

use super::Operations;
use crate::error::Result;

const LINES: usize = 10;
const CHARACTERS_PER_LINE: usize = 500;
const CRASHES_PER_ROUND: usize = 20;
const AGENTS_AT_ONCE: usize = 4;
/// Someone is waiting, and the rest of the explanation is worth more than these.
const PATIENCE: Duration = Duration::from_millis(200);

impl Operations {
    /// Has a round each time that the id of the last event is read, if there is news.
    pub async fn keep_last_words(self: Arc<Self>, mut last_event: watch::Receiver<i64>) {
        let mut after = 0;
        while last_event.changed().await.is_ok() {
            let last = *last_event.borrow();
            if last == after {
                continue;
            }
            // The database has its own watch, and the next round makes up for this one.
            let crashes = self.store.crashes_between(after, last, CRASHES_PER_ROUND).await;
            let Ok(crashes) = crashes else { continue };
            after = last;
            let operations = &*self;
            let saves = stream::iter(crashes).for_each_concurrent(AGENTS_AT_ONCE, |crash| async move {
                if let Err(error) = operations.save_last_words(&crash).await {
                    tracing::debug!(%error, instance = %crash.instance, "cannot keep its last lines");
                }
            });
            saves.await;
        }
    }

    async fn save_last_words(&self, crash: &Witness) -> anyhow::Result<()> {
        Ok(self.store.save_last_words(crash, &self.tail(crash).await?).await?)
    }

    /// Stored lines are those of a crash, and an instance that lives on may have said more.
    pub(super) async fn last_words(&self, of: Witness) -> Result<LastWords> {
        let stored = match of.is_alive {
            true => None,
            false => self.store.last_words(&of.app, &of.instance).await?,
        };
        let lines = match stored {
            Some(lines) => Ok(lines),
            None => tokio::time::timeout(PATIENCE, self.tail(&of))
                .await
                .context("no answer in time")
                .flatten(),
        };
        let missing = lines.as_ref().err().map(|error| format!("{}: {error:#}", of.agent));
        Ok(LastWords {
            index: of.index,
            instance: of.instance,
            lines: lines.unwrap_or_default(),
            missing,
        })
    }

    async fn tail(&self, of: &Witness) -> anyhow::Result<Vec<String>> {
        let (instance, tail) = (Some(of.instance.clone()), Some(LINES as u32));
        let query = LogQuery { instance, tail, ..LogQuery::default() };
        let mut logs = self.logs_of(&of.agent, &of.app, &query).await?;
        anyhow::ensure!(!logs.cursors.is_empty(), "it no longer has them");
        logs.lines.sort_by_key(|line| line.time);
        let last = logs.lines.split_off(logs.lines.len().saturating_sub(LINES));
        Ok(last.iter().map(|line| shortened(&line.text)).collect())
    }
}

/// Postgres refuses NUL in text.
fn shortened(line: &str) -> String {
    let end = line.char_indices().nth(CHARACTERS_PER_LINE).map_or(line.len(), |(at, _)| at);
    line[..end].replace('\0', "\u{fffd}") + if end < line.len() { "…" } else { "" }
}
