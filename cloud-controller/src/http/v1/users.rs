//! `/users`.

use std::{collections::HashMap, sync::Arc};

use axum::{
    Json,
    body::Bytes,
    extract::{DefaultBodyLimit, Path, State},
    http::StatusCode,
    routing::{get, post},
};
use serde::Deserialize;
use serde_json::{Value, json};
use upkeep_api::{Account, NewAccount};

use super::{LoggedIn, Result, Routes, parse};
use crate::operations::Operations;

/// Strangers can send these, and each may have to wait its turn.
const MAX_BODY_BYTES: usize = 16 << 10;

#[derive(Deserialize)]
struct Credentials {
    #[serde(default)]
    email: String,
    password: String,
}

pub fn routes() -> Routes {
    Routes::new()
        .route("/users", get(list).post(add))
        .route("/users/{email}", get(read).put(set_password).delete(delete))
        .route("/users/{email}/tokens", post(log_in))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
}

async fn log_in(
    State(operations): State<Arc<Operations>>,
    Path(email): Path<String>,
    body: Bytes,
) -> Result<Json<Value>> {
    let Credentials { password, .. } = parse(&body)?;
    Ok(Json(json!({"token": operations.log_in(&email, password).await?})))
}

async fn add(
    State(operations): State<Arc<Operations>>,
    login: Result<LoggedIn>,
    body: Bytes,
) -> Result<StatusCode> {
    let Credentials { email, password } = parse(&body)?;
    match login.and_then(|LoggedIn(user)| Ok(user.into_admin()?)) {
        Ok(admin) => admin.add_user(NewAccount { email, password, admin: false }).await?,
        Err(failure) if failure.is_denial() => operations.register(email, password).await?,
        Err(failure) => return Err(failure),
    };
    Ok(StatusCode::NO_CONTENT)
}

async fn list(LoggedIn(user): LoggedIn) -> Result<Json<Vec<Value>>> {
    let (admin, mut apps) = (user.into_admin()?, HashMap::<_, Vec<_>>::new());
    for (owner, name, state) in admin.ownerships().await? {
        apps.entry(owner).or_default().push(json!({"name": name, "state": state}));
    }
    let show = |user: Account| {
        let apps = apps.remove(&user.name).unwrap_or_default();
        json!({"email": user.name, "admin": user.admin, "apps": apps})
    };
    Ok(Json(admin.users().await?.into_iter().map(show).collect()))
}

async fn read(LoggedIn(user): LoggedIn, Path(email): Path<String>) -> Result<Json<Value>> {
    let account = user.account(&email).await?;
    Ok(Json(json!({"email": account.name, "admin": account.admin})))
}

async fn set_password(
    LoggedIn(user): LoggedIn,
    Path(email): Path<String>,
    body: Bytes,
) -> Result<StatusCode> {
    let Credentials { password, .. } = parse(&body)?;
    let is_own = email.eq_ignore_ascii_case(user.name());
    let user = if is_own { user } else { user.into_admin()?.acting_for(&email).await? };
    user.set_password(password).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn delete(LoggedIn(user): LoggedIn, Path(email): Path<String>) -> Result<StatusCode> {
    user.into_admin()?.delete_user(&email).await?;
    Ok(StatusCode::NO_CONTENT)
}
