//! Work that would take long on the thread that places instances, where every start would wait.

use upkeep_model::App;
use upkeep_store::AppRow;

use crate::error::{Error, Result};

pub async fn offload<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|error| Error::Unavailable(error.to_string()))?
}

pub async fn decode_all(rows: Vec<AppRow>) -> Result<Vec<App>> {
    let decode = |row: AppRow| Ok(row.decode().map_err(upkeep_store::Error::from)?);
    offload(move || rows.into_iter().map(decode).collect()).await
}

/// Leaves out the rows that are damaged.
pub async fn decode_readable(rows: Vec<AppRow>) -> Result<Vec<App>> {
    offload(|| Ok(rows.into_iter().filter_map(|row| row.decode().ok()).collect())).await
}
