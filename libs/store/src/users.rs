//! Users, their logins, and what they own.

use upkeep_model::{App, Event, Span, spec::AppName};

use crate::{
    AppEdit, AppRow, Page, Result, Store, apps::select_apps, events, parse, secrets::bound_apps,
    tokens::hash,
};

/// The user that every cluster has.
pub const OPERATOR: &str = "operator";

#[derive(sqlx::FromRow)]
pub struct StoredUser {
    pub name: String,
    pub admin: bool,
    pub password_hash: Option<String>,
}

/// Whom a token or a login stands for.
#[derive(sqlx::FromRow)]
pub struct Bearer {
    pub user: String,
    pub admin: bool,
    /// A login has no name.
    pub token: Option<String>,
}

macro_rules! select_users {
    ($rest:literal) => {
        concat!("SELECT name, admin, password AS password_hash FROM users ", $rest)
    };
}

impl Store {
    pub async fn users(&self) -> Result<Vec<StoredUser>> {
        Ok(sqlx::query_as(select_users!("ORDER BY id")).fetch_all(&self.pool).await?)
    }

    pub async fn user(&self, name: &str) -> Result<Option<StoredUser>> {
        let query = sqlx::query_as(select_users!("WHERE name = $1"));
        Ok(query.bind(name).fetch_optional(&self.pool).await?)
    }

    pub async fn bearer(&self, secret: &str) -> Result<Option<Bearer>> {
        self.bearer_by_hash(hash(secret)).await
    }

    pub(crate) async fn bearer_by_hash(&self, sha256: Vec<u8>) -> Result<Option<Bearer>> {
        let query = sqlx::query_as(
            "SELECT users.name AS user, admin, token FROM users JOIN (
                 SELECT user_id, name AS token FROM tokens WHERE sha256 = $1 UNION ALL
                 SELECT user_id, NULL FROM logins WHERE sha256 = $1 AND expires_at > now()
             ) AS found ON user_id = id",
        );
        Ok(query.bind(sha256).fetch_optional(&self.pool).await?)
    }

    /// Says whether the name was free.
    pub async fn add_user(&self, user: &StoredUser, event: &Event) -> Result<bool> {
        let query = sqlx::query(
            "INSERT INTO users (name, admin, password) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING",
        );
        self.change(query.bind(&user.name).bind(user.admin).bind(&user.password_hash), event).await
    }

    /// Ends the user's logins too.
    pub async fn set_password(&self, user: &str, password_hash: &str, event: &Event) -> Result<()> {
        let mut transaction = self.pool.begin().await?;
        let query = sqlx::query("UPDATE users SET password = $2 WHERE name = $1");
        query.bind(user).bind(password_hash).execute(&mut *transaction).await?;
        // A statement of its own, to see a login that the one above has waited for.
        let query = sqlx::query("DELETE FROM logins USING users WHERE id = user_id AND name = $1");
        query.bind(user).execute(&mut *transaction).await?;
        events::append(&mut transaction, std::slice::from_ref(event)).await?;
        Ok(transaction.commit().await?)
    }

    /// Says whether the password is still the one in `user`, which is the one that was checked.
    pub async fn add_login(&self, user: &StoredUser, secret: &str, lifetime: Span) -> Result<bool> {
        sqlx::query("DELETE FROM logins WHERE expires_at <= now()").execute(&self.pool).await?;
        let query = sqlx::query(
            "INSERT INTO logins (sha256, user_id, expires_at)
             SELECT $3, id, now() + $4 * interval '1 ms' FROM users
             WHERE name = $1 AND password = $2 FOR SHARE",
        );
        let query = query.bind(&user.name).bind(&user.password_hash).bind(hash(secret));
        Ok(query.bind(lifetime.as_millis() as f64).execute(&self.pool).await?.rows_affected() > 0)
    }

    /// Gives the apps that the user still has, and deletes the user if there are none.
    /// Their tombstones pass to the operator, as do bindings that other people's apps have.
    pub async fn delete_user(&self, name: &str, event: &Event) -> Result<Vec<AppName>> {
        let mut transaction = self.pool.begin().await?;
        // This waits for an app that is being created, which the next statement then sees.
        let query = sqlx::query_scalar::<_, i64>("SELECT id FROM users WHERE name = $1 FOR UPDATE");
        let Some(id) = query.bind(name).fetch_optional(&mut *transaction).await? else {
            return Ok(Vec::new());
        };
        let query =
            sqlx::query_scalar("SELECT name FROM apps WHERE owner_id = $1 AND state <> 'DELETED'");
        let apps: Vec<String> = query.bind(id).fetch_all(&mut *transaction).await?;
        if !apps.is_empty() {
            return apps.into_iter().map(parse).collect();
        }
        for statement in [
            concat!(
                "DELETE FROM bindings WHERE owner_id = $1 AND NOT EXISTS (",
                bound_apps!(),
                ")"
            ),
            "UPDATE bindings SET owner_id = users.id FROM users WHERE owner_id = $1 AND users.name = 'operator'",
            "UPDATE apps SET owner_id = users.id FROM users WHERE owner_id = $1 AND users.name = 'operator'",
            "DELETE FROM tokens WHERE user_id = $1",
            "DELETE FROM uploads WHERE user_id = $1",
            "DELETE FROM users WHERE id = $1",
        ] {
            sqlx::query(statement).bind(id).execute(&mut *transaction).await?;
        }
        events::append(&mut transaction, std::slice::from_ref(event)).await?;
        transaction.commit().await?;
        Ok(Vec::new())
    }

    /// In every partition.
    pub async fn apps_owned_by(&self, user: &str, page: Page) -> Result<Vec<AppRow>> {
        owned_by(&self.pool, user, page).await
    }

    /// The owner, name and state of every app, in the order of their names.
    pub async fn ownerships(&self) -> Result<Vec<(String, String, String)>> {
        let query = sqlx::query_as(
            "SELECT users.name, apps.name, state FROM apps JOIN users ON users.id = owner_id
             WHERE state <> 'DELETED' ORDER BY apps.name",
        );
        Ok(query.fetch_all(&self.pool).await?)
    }
}

impl AppEdit {
    /// The owner's other apps, or `None` for an admin. Any other edit that asks this about the same
    /// owner waits until this one is over, so two cannot both take the last of a quota.
    pub async fn lock_quota(&mut self) -> Result<Option<Vec<App>>> {
        let lock = sqlx::query("SELECT FROM users WHERE name = $1 AND NOT admin FOR NO KEY UPDATE");
        if lock.bind(&*self.app.owner).fetch_optional(&mut *self.transaction).await?.is_none() {
            return Ok(None);
        }
        let all = Page { after: 0, limit: u32::MAX };
        let rows = owned_by(&mut *self.transaction, &self.app.owner, all).await?;
        let others = rows.into_iter().filter(|row| row.id != self.id);
        others.map(|row| Ok(row.decode()?)).collect::<Result<_>>().map(Some)
    }
}

async fn owned_by(
    database: impl sqlx::PgExecutor<'_>,
    user: &str,
    page: Page,
) -> Result<Vec<AppRow>> {
    let query = sqlx::query_as(select_apps!(
        "WHERE users.name = $1 AND state <> 'DELETED' AND apps.id > $2 ORDER BY apps.id LIMIT $3"
    ));
    Ok(query.bind(user).bind(page.after).bind(i64::from(page.limit)).fetch_all(database).await?)
}
