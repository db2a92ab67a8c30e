//! Collects old releases, and then the packages that nothing names.
//!
//! It goes by the database's rows and never lists the store: the database may be an empty or a
//! restored one, which knows nothing of files that are in use.

use std::{sync::Arc, time::Duration};

use upkeep_model::Span;

use crate::{error::Result, operations::Operations};

const LONGEST_PERIOD: Span = Span::secs(600);

pub async fn run(operations: Arc<Operations>) {
    let period = Duration::from(operations.args.package_grace.min(LONGEST_PERIOD));
    loop {
        tokio::time::sleep(period).await;
        if let Err(error) = collect(&operations).await {
            tracing::warn!(%error, "cannot collect old packages");
        }
    }
}

async fn collect(Operations { store, packages, args, .. }: &Operations) -> Result<()> {
    store.collect_last_words().await?;
    while store.collect_releases(args.releases_kept, args.package_grace).await? > 0 {}
    let mut after = String::new();
    while let Some(unused) = store.unused_package(args.package_grace, &after).await? {
        after = unused.sha256.to_string();
        // The file goes first, so that a failure leaves the row for the next round.
        match packages.delete(&unused.sha256).await {
            Ok(()) => {
                unused.commit().await?;
                tracing::info!(package = after, "collected");
            }
            Err(error) => tracing::warn!(%error, package = after, "cannot collect a package"),
        }
    }
    Ok(())
}
