//! A quota goes by an app's owner, whoever makes the change.

use upkeep_api::AppQuery;
use upkeep_controller_core::quota::Share;
use upkeep_store::{AppEdit, Page};

use super::{Operations, User};
use crate::{
    error::{Error, Result},
    offload::decode_all,
};

impl User {
    /// An admin has none.
    pub fn quota(&self) -> Option<Share> {
        (!self.admin).then(|| self.operations.args.quota())
    }

    pub async fn usage(&self) -> Result<Share> {
        let (mut used, mut page) =
            (Share::default(), Page { after: 0, limit: AppQuery::MAX_LIMIT });
        loop {
            let rows = self.operations.store.apps_owned_by(&self.name, page).await?;
            let Some(last) = rows.last() else { return Ok(used) };
            page.after = last.id;
            used = used + Share::total(&decode_all(rows).await?);
        }
    }
}

impl Operations {
    pub(super) async fn claim_quota(&self, locked: &mut AppEdit, before: Share) -> Result<()> {
        let after = Share::of(&locked.app);
        if after.exceeds(before)
            && let Some(others) = locked.lock_quota().await?
        {
            let verdict = self.args.quota().admits(Share::total(&others), before, after);
            return verdict.map_err(Error::OverQuota);
        }
        Ok(())
    }
}
