//! Our own HTTP front. Each route is declared once, for both the router and the OpenAPI document.

mod apps;
mod brakes;
mod cluster;
mod draining;
mod extract;
mod releases;
mod routes;
mod secrets;
mod staging;
mod uploads;
mod users;
mod v1;
mod why;

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::{Request, State},
    http::{StatusCode, header},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::get,
};
use upkeep_api::{PREFIX, Problem};
use utoipa::{
    OpenApi,
    openapi::security::{Http, HttpAuthScheme, SecurityScheme},
};
use utoipa_axum::router::OpenApiRouter;

use crate::{error::Error, operations::Operations};

type Routes = OpenApiRouter<Arc<Operations>>;

#[derive(OpenApi)]
#[openapi(
    info(title = "upkeep", description = "Every error has a `Problem` as its body."),
    security(("token" = [])),
    components(schemas(Problem, upkeep_api::Brake)),
)]
struct Document;

pub fn routes(operations: Arc<Operations>) -> Router {
    let api = Routes::new()
        .merge(apps::routes())
        .merge(brakes::routes())
        .merge(draining::routes())
        .merge(releases::routes())
        .merge(secrets::routes())
        .merge(staging::routes())
        .merge(cluster::routes())
        .merge(uploads::routes())
        .merge(users::routes())
        .merge(why::routes())
        .merge(routes::routes());
    let (router, mut document) =
        Routes::with_openapi(Document::openapi()).nest(PREFIX, api).split_for_parts();
    document.info.license = None;
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("token", bearer);
    router
        .route(&format!("{PREFIX}/openapi.json"), get(Json(document)))
        .merge(v1::routes())
        .layer(middleware::from_fn_with_state(operations.clone(), around))
        .with_state(operations)
}

/// Counts the request, and gives the router's own refusals the body that all our errors have.
async fn around(
    State(operations): State<Arc<Operations>>,
    request: Request,
    next: Next,
) -> Response {
    let mut call = operations.activity.call(request.method().as_str(), request.uri().path());
    let response = next.run(request).await;
    call.answer(response.status().as_u16());
    let is_json =
        response.headers().get(header::CONTENT_TYPE).is_some_and(|t| t == "application/json");
    if response.status().is_success() || is_json {
        return response;
    }
    let (status, text) =
        (response.status(), axum::body::to_bytes(response.into_body(), 4096).await);
    let error = match text {
        Ok(text) if !text.is_empty() => String::from_utf8_lossy(&text).into_owned(),
        _ => format!("{status}; the routes are in {PREFIX}/openapi.json"),
    };
    (status, Json(Problem { error, output: Vec::new() })).into_response()
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let status = match self {
            Error::StepFailed { .. } => StatusCode::UNPROCESSABLE_ENTITY,
            Error::Unauthenticated | Error::WrongLogin => StatusCode::UNAUTHORIZED,
            Error::Forbidden
            | Error::AgentsOnly
            | Error::AdminsOnly
            | Error::RegistrationClosed
            | Error::OverQuota(_) => StatusCode::FORBIDDEN,
            Error::NoSuchApp(_)
            | Error::NoSuchToken(_)
            | Error::NoSuchUser(_)
            | Error::NoSuchInstance(_)
            | Error::NoSuchFile(_)
            | Error::NoSuchPackage
            | Error::NoSuchBinding(_)
            | Error::NoSuchSecret(_) => StatusCode::NOT_FOUND,
            Error::NameTaken(_)
            | Error::Overtaken(_)
            | Error::Refused(_)
            | Error::RouteTaken(_)
            | Error::UserExists(_)
            | Error::NotStaged(_)
            | Error::WrongKey
            | Error::TokenNameTaken(_) => StatusCode::CONFLICT,
            Error::Stale { .. } => StatusCode::PRECONDITION_FAILED,
            Error::BadRequest(_) | Error::Unfit(_) => StatusCode::BAD_REQUEST,
            Error::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            Error::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        (status, Json(Problem::from(self))).into_response()
    }
}
