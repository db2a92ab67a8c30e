//! What a change would do.

use axum::Json;
use upkeep_api::{Loss, LossPlan, Problem, PushPlan, Pushes};
use utoipa_axum::routes;

use super::{Routes, extract::Body};
use crate::{
    error::Result,
    operations::{Admin, User},
};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(plan_pushes)).routes(routes!(plan_loss))
}

/// Say what pushes would change, start and stop, and what would refuse them. Nothing is stored
#[utoipa::path(post, path = "/plan/push", request_body = Pushes,
    responses((status = OK, body = PushPlan), (status = SERVICE_UNAVAILABLE, body = Problem)))]
async fn plan_pushes(user: User, Body(pushes): Body<Pushes>) -> Result<Json<PushPlan>> {
    user.plan_pushes(pushes).await.map(Json)
}

/// Say what would move, wait or find no room if these agents died together
#[utoipa::path(post, path = "/plan/loss", request_body = Loss,
    responses((status = OK, body = LossPlan), (status = CONFLICT, body = Problem), (status = SERVICE_UNAVAILABLE, body = Problem)))]
async fn plan_loss(admin: Admin, Body(loss): Body<Loss>) -> Result<Json<LossPlan>> {
    admin.plan_loss(loss).await.map(Json)
}
