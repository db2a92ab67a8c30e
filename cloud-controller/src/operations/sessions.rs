//! The console's logins. A cookie reaches every port of its host, so it never holds a token: it
//! holds a session, which expires, can be ended, and is good for nothing but the console.

use std::sync::Arc;

use upkeep_daemon::Secret;
use upkeep_model::Span;
use upkeep_store::Bearer;

use super::{Operations, User};
use crate::error::{Error, Result};

const LONGEST_SESSION: Span = Span::secs(12 * 3600);

impl Operations {
    pub fn session_lifetime(&self) -> Span {
        self.args.login_lifetime.min(LONGEST_SESSION)
    }

    pub async fn open_session(self: &Arc<Self>, token: &str) -> Result<Secret> {
        self.authenticate(Some(token)).await?.into_user()?;
        let session = Secret::random();
        self.store.add_session(session.reveal(), token, self.session_lifetime()).await?;
        Ok(session)
    }

    pub async fn resume_session(self: &Arc<Self>, session: &str) -> Result<User> {
        let operator_token = self.args.operator_token.as_ref().map(Secret::reveal);
        let Bearer { user: name, admin, token } =
            self.store.session(session, operator_token).await?.ok_or(Error::Unauthenticated)?;
        let through = token.map_or("console".into(), |token| format!("console, token {token}"));
        Ok(User { operations: self.clone(), name, admin, through: Some(through) })
    }

    pub async fn end_session(&self, session: &str) -> Result<()> {
        Ok(self.store.end_session(session).await?)
    }
}

impl User {
    pub fn is_admin(&self) -> bool {
        self.admin
    }
}
