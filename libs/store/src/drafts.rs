//! Edits that are never committed.

use upkeep_model::{App, AppId, Partition, spec::AppName};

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
        let app = App::new(AppId::from_row(id), name.clone(), owner, partition.clone());
        let transaction = self.pool.begin().await?;
        Ok(AppEdit { transaction, id, had_secrets: false, app, manifest: Default::default() })
    }
}
