//! Going through more apps than should be in memory at once.

use upkeep_api::AppQuery;
use upkeep_store::{AppRow, Page};

use crate::error::Result;

/// What `work` makes of each page. Postgres reads the next one meanwhile.
pub async fn map_pages<T, Read, Work>(
    read: impl Fn(Page) -> Read,
    work: impl Fn(Vec<AppRow>) -> Work,
) -> Result<Vec<T>>
where
    Read: Future<Output = upkeep_store::Result<Vec<AppRow>>>,
    Work: Future<Output = Result<T>>,
{
    let read = |after| read(Page { after, limit: AppQuery::MAX_LIMIT });
    let (mut results, mut rows) = (Vec::new(), read(0).await?);
    while let Some(after) = rows.last().map(|row| row.id) {
        let (next, result) = tokio::join!(read(after), work(rows));
        results.push(result?);
        rows = next?;
    }
    Ok(results)
}
