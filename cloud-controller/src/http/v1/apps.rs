//! `/apps`, and uploads.

use std::time::Duration;

use axum::{
    Json,
    body::{Body, Bytes},
    http::{
        HeaderMap, StatusCode,
        header::{CONTENT_TYPE, LOCATION},
    },
    response::{IntoResponse, Response},
    routing::{get, post},
};
use futures_util::TryStreamExt;
use multer::{Constraints, Multipart, SizeLimit};
use serde_json::{Value, json};
use upkeep_controller_core::edit::Edit;

use super::{LoggedIn, Named, Result, Routes, parse};
use crate::{error::Error, http::uploads::chunks, offload::offload};

/// The client gives up after 60 s, and then sends the request again.
const LONGEST_WAIT: Duration = Duration::from_secs(50);
const MAX_UPLOAD_BYTES: u64 = 512 << 20;
const MAX_TEXT_PART_BYTES: u64 = 1 << 20;

pub fn routes() -> Routes {
    Routes::new()
        .route("/apps", get(list).post(create))
        .route("/apps/{name}", get(read).put(replace).delete(delete))
        .route("/apps/{name}/application", post(upload).put(upload))
        .route("/resources", post(match_nothing))
}

async fn list(LoggedIn(user): LoggedIn) -> Result<Response> {
    let documents = user.documents().await?;
    Ok(offload(|| Ok(Json(documents).into_response())).await?)
}

async fn read(LoggedIn(user): LoggedIn, Named(name): Named) -> Result<Json<Value>> {
    Ok(Json(user.document(&name).await?))
}

async fn create(LoggedIn(user): LoggedIn, body: Bytes) -> Result<impl IntoResponse> {
    let path = format!("/apps/{}", user.create_from_document(parse(&body)?).await?.name);
    let body = Json(json!({"result": "success", "redirect": path}));
    Ok((StatusCode::FOUND, [(LOCATION, path)], body))
}

async fn replace(LoggedIn(user): LoggedIn, Named(name): Named, body: Bytes) -> Result<()> {
    let request = parse(&body)?;
    let slow =
        format!("{name} is still being staged, and that goes on: `vmc apps` shows how it ends");
    // In a task of its own, so that a build outlasts the request.
    let replacing = tokio::spawn(async move {
        let replaced = user.replace_document(&name, request).await;
        replaced.inspect_err(|error| tracing::info!(%name, %error, "a change by vmc failed"))
    });
    let ended = tokio::time::timeout(LONGEST_WAIT, replacing).await;
    let ended = ended.map_err(|_| Error::NotStaged(slow))?;
    Ok(ended.map_err(|error| Error::Unavailable(error.to_string()))??)
}

async fn delete(LoggedIn(user): LoggedIn, Named(name): Named) -> Result<()> {
    Ok(user.edit(&name, Edit::Delete, None).await.map(drop)?)
}

/// So no one can learn what others have uploaded, and no file loses its mode.
async fn match_nothing(_: LoggedIn, body: Body) -> Result<Json<Value>> {
    // A client that is still sending would not hear the answer.
    chunks(body)?.try_for_each(async |_| Ok(())).await?;
    Ok(Json(json!([])))
}

async fn upload(
    LoggedIn(user): LoggedIn,
    Named(name): Named,
    headers: HeaderMap,
    body: Body,
) -> Result<()> {
    let bad = |error: multer::Error| Error::BadRequest(format!("the upload: {error}"));
    let kind = headers.get(CONTENT_TYPE).and_then(|it| it.to_str().ok()).unwrap_or_default();
    let limit = SizeLimit::new().whole_stream(MAX_UPLOAD_BYTES).per_field(MAX_TEXT_PART_BYTES);
    let limit = Constraints::new().size_limit(limit.for_field("application", MAX_UPLOAD_BYTES));
    let boundary = multer::parse_boundary(kind).map_err(bad)?;
    let (mut parts, mut package) =
        (Multipart::with_constraints(chunks(body)?, boundary, limit), None);
    while let Some(part) = parts.next_field().await.map_err(bad)? {
        match part.name() {
            Some("application") => package = Some(user.upload_zip(part.map_err(bad)).await?),
            Some("resources") => {
                let matched: Vec<Value> = parse(&part.bytes().await.map_err(bad)?)?;
                if !matched.is_empty() {
                    let problem = "resources: none are kept, so every file has to be in the zip";
                    return Err(Error::BadRequest(problem.into()).into());
                }
            }
            _ => {}
        }
    }
    let package = package.ok_or(Error::BadRequest("application: the zip is missing".into()))?;
    Ok(user.set_pending(&name, &package).await?)
}
