//! A quota goes by an app's owner, whoever makes the change.

use std::ops::Add;

use upkeep_controller_core::quota::Share;
use upkeep_store::AppEdit;

use super::{Operations, User};
use crate::{
    error::{Error, Result},
    offload::decode_all,
    pages::map_pages,
};

impl User {
    /// An admin has none.
    pub fn quota(&self) -> Option<Share> {
        (!self.admin).then(|| self.operations.args.quota())
    }

    pub async fn usage(&self) -> Result<Share> {
        let read = |page| self.operations.store.apps_owned_by(&self.name, page);
        let shares = map_pages(read, |rows| async { Ok(Share::total(&decode_all(rows).await?)) });
        Ok(shares.await?.into_iter().fold(Share::default(), Add::add))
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
