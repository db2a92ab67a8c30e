//! `/notifications`.

use axum::{Json, extract::Query};
use upkeep_api::{Deliveries, Delivery, DeliveryQuery, Problem};
use utoipa_axum::routes;

use super::Routes;
use crate::{error::Result, operations::Admin};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(deliveries)).routes(routes!(test_webhook))
}

/// List the latest notifications, and what became of each
#[utoipa::path(get, path = "/notifications", params(DeliveryQuery),
    responses((status = OK, body = Deliveries)))]
async fn deliveries(admin: Admin, query: Query<DeliveryQuery>) -> Result<Json<Deliveries>> {
    admin.deliveries(query.0).await.map(Json)
}

/// Send the webhook a test, once, and say how that went
#[utoipa::path(post, path = "/notifications/test",
    responses((status = OK, body = Delivery), (status = CONFLICT, body = Problem)))]
async fn test_webhook(admin: Admin) -> Result<Json<Delivery>> {
    admin.test_webhook().await.map(Json)
}
