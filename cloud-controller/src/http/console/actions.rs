//! The forms that change something. Each leads back to its page.

use axum::response::Redirect;
use upkeep_api::{Drain, Rollback, Scale};
use upkeep_controller_core::edit::{Edit, Patch};
use upkeep_model::{AgentId, spec::AppName};

use super::{
    Result,
    parts::{agent_path, app_path},
    request::{Fields, Named, Visitor},
};

async fn edit(Visitor(user): Visitor, Named(name): Named<AppName>, edit: Edit) -> Result<Redirect> {
    user.edit(&name, edit, None).await?;
    Ok(Redirect::to(&app_path(&name)))
}

pub async fn scale(
    visitor: Visitor,
    app: Named<AppName>,
    Fields(scale): Fields<Scale>,
) -> Result<Redirect> {
    let patch = Patch::from_iter([("instances".into(), scale.instances.get().into())]);
    edit(visitor, app, Edit::Settings(patch)).await
}

pub async fn restart(visitor: Visitor, app: Named<AppName>) -> Result<Redirect> {
    edit(visitor, app, Edit::Restart).await
}

pub async fn retry(visitor: Visitor, app: Named<AppName>) -> Result<Redirect> {
    edit(visitor, app, Edit::Retry).await
}

pub async fn roll_back(
    Visitor(user): Visitor,
    Named(name): Named<AppName>,
    Fields(to): Fields<Rollback>,
) -> Result<Redirect> {
    user.roll_back(&name, to.release, None).await?;
    Ok(Redirect::to(&app_path(&name)))
}

pub async fn drain(
    Visitor(user): Visitor,
    Named(agent): Named<AgentId>,
    Fields(drain): Fields<Drain>,
) -> Result<Redirect> {
    user.into_admin()?.drain(agent.clone(), drain).await?;
    Ok(Redirect::to(&agent_path(&agent)))
}

pub async fn undrain(Visitor(user): Visitor, Named(agent): Named<AgentId>) -> Result<Redirect> {
    user.into_admin()?.undrain(agent.clone()).await?;
    Ok(Redirect::to(&agent_path(&agent)))
}
