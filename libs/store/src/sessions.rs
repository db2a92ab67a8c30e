//! The console's sessions. Each rests on a token, which is looked up again at every request, so
//! whatever ends the token ends the session.

use upkeep_model::Span;

use crate::{Bearer, OPERATOR, Result, Store, tokens::hash};

impl Store {
    pub async fn add_session(&self, secret: &str, token: &str, lifetime: Span) -> Result<()> {
        let query = sqlx::query(
            "WITH expired AS (DELETE FROM console_sessions WHERE expires_at <= now())
             INSERT INTO console_sessions VALUES ($1, $2, now() + $3 * interval '1 ms')",
        );
        let query = query.bind(hash(secret)).bind(hash(token)).bind(lifetime.as_millis() as f64);
        query.execute(&self.pool).await?;
        Ok(())
    }

    pub async fn session(
        &self,
        secret: &str,
        operator_token: Option<&str>,
    ) -> Result<Option<Bearer>> {
        let query = sqlx::query_scalar::<_, Vec<u8>>(
            "SELECT credential FROM console_sessions WHERE sha256 = $1 AND expires_at > now()",
        );
        match query.bind(hash(secret)).fetch_optional(&self.pool).await? {
            None => Ok(None),
            Some(credential) if operator_token.is_some_and(|it| hash(it) == credential) => {
                Ok(Some(Bearer { user: OPERATOR.into(), admin: true, token: None }))
            }
            Some(credential) => self.bearer_by_hash(credential).await,
        }
    }

    pub async fn end_session(&self, secret: &str) -> Result<()> {
        let query = sqlx::query("DELETE FROM console_sessions WHERE sha256 = $1");
        query.bind(hash(secret)).execute(&self.pool).await?;
        Ok(())
    }
}
