//! Reads what is wanted: all of it once, one app when asked, and a slice at a time for ever.
//!
//! One task does all the reading, so the core never gets an older row after a newer one.

use std::{collections::BTreeSet, time::Duration};

use tokio::sync::{Notify, mpsc, watch};
use tokio_util::sync::CancellationToken;
use upkeep_daemon::Health;
use upkeep_manager_core::{Generation, Input, Stored};
use upkeep_model::{AppId, ClusterId, Partition};
use upkeep_store::{AppRow, Page, Store};

const PART: &str = "reading apps";
const ROWS_AT_ONCE: u32 = 1000;
const SWEEP_PERIOD: Duration = Duration::from_secs(2);

pub struct Reader {
    pub store: Store,
    pub cluster: ClusterId,
    /// The database has become another cluster's, and nothing known so far holds.
    pub replaced: CancellationToken,
    pub partition: Partition,
    pub health: Health,
    pub inputs: mpsc::Sender<Input>,
}

impl Reader {
    pub async fn load(&self) {
        self.read_settings().await;
        let fetch = |after| {
            let page = Page { after, limit: ROWS_AT_ONCE };
            self.health.persist(PART, move || self.store.apps(&self.partition, page))
        };
        let mut rows = fetch(0).await;
        while let Some(last) = rows.last() {
            // Postgres works on the next page while this one is decoded.
            (rows, ()) = tokio::join!(fetch(last.id), self.tell_of(rows));
        }
        self.tell(Input::Loaded).await
    }

    pub async fn serve(
        &self,
        mut wanted: mpsc::UnboundedReceiver<AppId>,
        settings_changed: &Notify,
        users: watch::Sender<Vec<String>>,
    ) {
        let mut sweep = tokio::time::interval(SWEEP_PERIOD);
        sweep.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let (mut swept_to, mut ids) = (0, Vec::new());
        loop {
            tokio::select! {
                1.. = wanted.recv_many(&mut ids, ROWS_AT_ONCE as usize) => self.read(ids.drain(..).collect()).await,
                () = settings_changed.notified() => self.read_settings().await,
                _ = sweep.tick() => {
                    self.read_settings().await;
                    if swept_to == 0 {
                        users.send_replace(self.health.persist(PART, || self.store.user_names()).await);
                    }
                    swept_to = self.sweep(swept_to).await;
                }
            }
        }
    }

    /// Never returns if the database is another cluster's, so that none of its rows is believed.
    async fn read_settings(&self) {
        let cluster = self.health.persist(PART, || self.store.cluster()).await;
        if cluster.id != self.cluster {
            self.replaced.cancel();
            return std::future::pending().await;
        }
        self.tell(Input::Paused(cluster.is_paused)).await;
    }

    async fn read(&self, mut ids: BTreeSet<AppId>) {
        let numbers: Vec<_> = ids.iter().filter_map(AppId::row).collect();
        let rows = self.health.persist(PART, || self.store.apps_by_id(&numbers)).await;
        self.read_settings().await;
        for row in &rows {
            ids.remove(&AppId::from_row(row.id));
        }
        self.tell_of(rows).await;
        if !ids.is_empty() {
            let highest = self.health.persist(PART, || self.store.highest_app_id()).await;
            for id in ids {
                let newer = id.row().is_some_and(|number| number > highest);
                self.tell(Input::App(id, Stored::Absent { newer })).await;
            }
        }
    }

    /// Returns where the next slice begins.
    async fn sweep(&self, after: i64) -> i64 {
        let page = Page { after, limit: ROWS_AT_ONCE };
        let rows =
            self.health.persist(PART, || self.store.generations(&self.partition, page)).await;
        let next = rows.get(ROWS_AT_ONCE as usize - 1).map_or(0, |&(id, ..)| id);
        let generations = rows.into_iter().map(|(id, generation, deleted)| Generation {
            app: AppId::from_row(id),
            generation: generation as u64,
            deleted,
        });
        self.tell(Input::Swept(generations.collect())).await;
        if next == 0 {
            self.tell(Input::SweptAll).await;
        }
        next
    }

    async fn tell_of(&self, rows: Vec<AppRow>) {
        for row in rows {
            match row.decode() {
                Ok(app) if app.partition != self.partition => {
                    self.tell(Input::App(app.id, Stored::Elsewhere)).await
                }
                Ok(app) => self.tell(Input::App(app.id.clone(), Stored::Here(app.desired()))).await,
                // The core keeps what it last knew, and with no knowledge it does nothing.
                Err(error) => tracing::error!(%error, "leaving this app as it is"),
            }
        }
    }

    async fn tell(&self, input: Input) {
        let _ = self.inputs.send(input).await;
    }
}
