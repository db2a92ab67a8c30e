//! Explanations.

use axum::Json;
use upkeep_api::{ClusterWhy, Problem, Why};
use utoipa_axum::routes;

use super::{
    Routes,
    extract::{Named, Target},
};
use crate::{error::Result, operations::User};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(why_cluster)).routes(routes!(why))
}

/// What is unhealthy anywhere, and which failures share an agent
#[utoipa::path(get, path = "/why", responses((status = OK, body = ClusterWhy)))]
async fn why_cluster(user: User) -> Result<Json<ClusterWhy>> {
    user.why_cluster().await.map(Json)
}

/// What is wrong with an app, what was done about it, and what comes next
#[utoipa::path(get, path = "/apps/{name}/why", params(Named),
    responses((status = OK, body = Why), (status = NOT_FOUND, body = Problem)))]
async fn why(user: User, app: Target) -> Result<Json<Why>> {
    user.why(&app.name).await.map(Json)
}
