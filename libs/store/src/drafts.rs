//! Edits that are never committed.

use upkeep_model::{App, AppId, AppSpec, AppState, Partition, spec::AppName};

use crate::{AppEdit, Result, Store};

impl Store {
    /// An app as [`Store::create_app`] would make it, but with no row, so that not even an id is
    /// used up. `number` tells drafts apart.
    pub async fn draft_app(
        &self,
        number: u32,
        name: &AppName,
        owner: &str,
        partition: &Partition,
    ) -> Result<AppEdit> {
        let id = -1 - i64::from(number);
        let app = App {
            id: AppId::from_row(id),
            name: name.clone(),
            owner: owner.into(),
            partition: partition.clone(),
            state: AppState::Stopped,
            spec: AppSpec::default(),
            routes: Vec::new(),
            mapped: Vec::new(),
            asleep: false,
            release: None,
            rollout: None,
            secrets: None,
            highest_release: 0,
            lost_revision: Default::default(),
            paused: false,
            generation: 0,
            revision: Default::default(),
            retries: 0,
            last_updated: 0,
        };
        let transaction = self.pool.begin().await?;
        Ok(AppEdit { transaction, id, had_secrets: false, app, manifest: Default::default() })
    }
}
