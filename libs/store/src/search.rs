//! Finding apps by name.

use upkeep_model::Partition;

use crate::{AppRow, Result, Store, apps::select_apps};

pub struct Search<'a> {
    pub partition: &'a Partition,
    /// Only this user's apps.
    pub owner: Option<&'a str>,
    /// What their names must contain.
    pub part: &'a str,
    /// The first name to consider.
    pub from: &'a str,
    pub limit: u32,
}

impl Store {
    /// In the order of their names.
    pub async fn search_apps(&self, search: Search<'_>) -> Result<Vec<AppRow>> {
        let query = sqlx::query_as(select_apps!(
            "WHERE partition = $1 AND state <> 'DELETED' AND ($2::text IS NULL OR users.name = $2)
               AND strpos(apps.name, $3) > 0 AND apps.name >= $4 ORDER BY apps.name LIMIT $5"
        ));
        let query = query.bind(search.partition.as_str()).bind(search.owner).bind(search.part);
        let query = query.bind(search.from).bind(i64::from(search.limit));
        Ok(query.fetch_all(&self.pool).await?)
    }
}
