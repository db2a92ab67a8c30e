//! All of upkeep's SQL.

mod apps;
mod collecting;
mod drafts;
mod events;
mod evidence;
mod leader;
mod notifications;
mod releases;
mod routes;
mod search;
mod secrets;
mod sessions;
mod tokens;
mod uploads;
mod users;

use std::time::Duration;

use sqlx::postgres::{PgConnectOptions, PgPool, PgPoolOptions};
use upkeep_model::{ClusterId, Digest, Event, Package};

pub use crate::{
    apps::{AppEdit, AppRow, Page, Unreadable},
    collecting::UnusedPackage,
    events::{EventFilter, StoredEvent},
    leader::{Fence, Journal, RosterState},
    notifications::{Attempt, Episodes, StoredNotification, Unjudged},
    releases::StoredRelease,
    routes::Held,
    search::Search,
    secrets::StoredBinding,
    tokens::StoredToken,
    users::{Bearer, OPERATOR, StoredUser},
};

const CONNECTIONS: u32 = 8;
/// Covers a connection's test query too, so a frozen server is an error and not a hang.
const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("database: {0}")]
    Database(#[from] sqlx::Error),
    #[error("database schema: {0}")]
    Schema(#[from] sqlx::migrate::MigrateError),
    #[error(transparent)]
    Unreadable(#[from] Unreadable),
}

/// What to try when [`Store::describe`] fails.
pub const ADVICE: &str = "check that Postgres runs there and accepts this host in pg_hba.conf, that \
    setup.sql has been run, and that database_url is the one that `upkeep init` wrote";

pub type Result<T> = std::result::Result<T, Error>;

pub struct Cluster {
    pub id: ClusterId,
    pub last_event: i64,
    /// An operator has paused all healing.
    pub is_paused: bool,
}

#[derive(Clone)]
pub struct Store {
    pool: PgPool,
}

impl Store {
    /// Connects only when first used.
    pub fn new(url: &str) -> Result<Store> {
        let options = url.parse::<PgConnectOptions>()?.application_name("upkeep");
        // A frozen daemon must not keep the locks of its open transaction.
        let options = options.options([("idle_in_transaction_session_timeout", "2s")]);
        let pool =
            PgPoolOptions::new().max_connections(CONNECTIONS).acquire_timeout(ACQUIRE_TIMEOUT);
        Ok(Store { pool: pool.connect_lazy_with(options) })
    }

    /// Connections of their own, for reading apps by id. Nobody else can use them up, and they plan
    /// that query once: planning it takes longer than running it.
    pub fn for_lookups(&self, connections: u32) -> Store {
        let settings = [("plan_cache_mode", "force_generic_plan"), ("enable_seqscan", "off")];
        let options = PgConnectOptions::clone(&self.pool.connect_options()).options(settings);
        Store {
            pool: self
                .pool
                .options()
                .clone()
                .max_connections(connections)
                .connect_lazy_with(options),
        }
    }

    /// Brings the schema up to date. Any number of daemons may do so at once.
    pub async fn migrate(&self) -> Result<ClusterId> {
        // Not from the pool, which would retry a refused connection and hide the cause.
        let mut connection = sqlx::ConnectOptions::connect(&*self.pool.connect_options()).await?;
        let mut migrator = sqlx::migrate!("../../migrations");
        // During an upgrade, an older daemon may restart after a newer one has migrated.
        migrator.set_ignore_missing(true).run_direct(None, &mut connection, false).await?;
        sqlx::Connection::close(connection).await?;
        Ok(self.cluster().await?.id)
    }

    /// Says whether the database can be used, and how, without changing it.
    pub async fn describe(&self) -> Result<String> {
        let mut connection = sqlx::ConnectOptions::connect(&*self.pool.connect_options()).await?;
        let query = sqlx::query_scalar(
            "SELECT format('Postgres %s lets %s in, %s TLS', current_setting('server_version'),
                           current_user, CASE WHEN ssl THEN 'with' ELSE 'without' END)
             FROM pg_stat_ssl WHERE pid = pg_backend_pid()",
        );
        Ok(query.fetch_one(&mut connection).await?)
    }

    pub async fn cluster(&self) -> Result<Cluster> {
        let query = sqlx::query_as("SELECT id, last_event, paused FROM cluster");
        let (id, last_event, is_paused) = query.fetch_one(&self.pool).await?;
        Ok(Cluster { id: parse(id)?, last_event, is_paused })
    }

    pub async fn set_paused(&self, paused: bool, event: &Event) -> Result<()> {
        let query = sqlx::query("UPDATE cluster SET paused = $1 WHERE paused <> $1");
        self.change(query.bind(paused), event).await.map(drop)
    }

    pub async fn user_names(&self) -> Result<Vec<String>> {
        Ok(sqlx::query_scalar("SELECT name FROM users ORDER BY id").fetch_all(&self.pool).await?)
    }

    pub async fn add_package(&self, package: &Package, bytes: u64) -> Result<()> {
        sqlx::query(
            "INSERT INTO packages (sha256, sha1, bytes) VALUES ($1, $2, $3)
             ON CONFLICT (sha256) DO UPDATE SET wanted_at = now()",
        )
        .bind(package.sha256.as_str())
        .bind(package.sha1.as_str())
        .bind(bytes as i64)
        .execute(&self.pool)
        .await?;
        Ok(())
    }

    /// Keeps it from being collected for another grace period. Waits for a collection under way.
    pub async fn want_package(&self, sha256: &Digest) -> Result<Option<Package>> {
        let query = sqlx::query_scalar(
            "UPDATE packages SET wanted_at = now() WHERE sha256 = $1 RETURNING sha1",
        );
        let sha1: Option<String> = query.bind(sha256.as_str()).fetch_optional(&self.pool).await?;
        sha1.map(|sha1| Ok(Package { sha256: sha256.clone(), sha1: parse(sha1)? })).transpose()
    }
}

fn parse<T: std::str::FromStr<Err: ToString>>(text: String) -> Result<T> {
    text.parse().map_err(|error: T::Err| sqlx::Error::Decode(error.to_string().into()).into())
}
