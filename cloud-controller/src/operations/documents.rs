//! Apps as whole documents, which is how `vmc` reads and changes them.

use std::collections::BTreeSet;

use serde_json::Value;
use upkeep_api as api;
use upkeep_controller_core::{
    edit::Edit,
    vmc::{Plan, Request, Shown},
};
use upkeep_daemon::{clock, progress};
use upkeep_model::{App, AppSpec, AppState, Package, Runtime, spec::AppName};
use upkeep_protocol::Tally;

use super::{Operations, SecretChange, User};
use crate::{
    error::{Error, Result},
    offload::decode_all,
    pages::map_pages,
};

impl User {
    /// Their own, even for an admin: `vmc delete-user` deletes all that a user is shown.
    pub async fn documents(&self) -> Result<Vec<Value>> {
        let Operations { store, args, .. } = &*self.operations;
        let read = |page| store.apps_of(Some(&self.name), &args.partition, page);
        let show = |rows| async { self.documents_of(&decode_all(rows).await?).await };
        Ok(map_pages(read, show).await?.into_iter().flatten().collect())
    }

    pub async fn document(&self, name: &AppName) -> Result<Value> {
        Ok(self.documents_of(&[self.find(name).await?]).await?.remove(0))
    }

    async fn documents_of(&self, apps: &[App]) -> Result<Vec<Value>> {
        let (shown, tallies) = (self.shown(apps).await?, self.operations.tallies(apps).await);
        let running = |at| tallies.get(at).map_or(0, |it: &Tally| it.running);
        Ok(apps.iter().enumerate().map(|(at, app)| shown[at].document(app, running(at))).collect())
    }

    async fn shown(&self, apps: &[App]) -> Result<Vec<Shown>> {
        let mut bound = self.operations.store.bindings_of(apps).await?;
        Ok(apps
            .iter()
            .map(|app| Shown::of(app, bound.remove(&app.id).unwrap_or_default()))
            .collect())
    }

    /// Those that some agent has.
    pub fn runtimes(&self) -> BTreeSet<Runtime> {
        let mut controller = self.operations.controller();
        let all = controller.advertisements(clock::now()).flat_map(|offer| &offer.runtimes);
        all.filter(|it| it.as_str() != Runtime::ANY).cloned().collect()
    }

    fn plan(&self, shown: &Shown, request: Request) -> Result<Plan> {
        // A user's apps may share a route unasked. An admin's could do so with anyone's.
        shown.plan(request, &self.runtimes(), !self.admin).map_err(Error::Unfit)
    }

    pub async fn create_from_document(&self, request: Request) -> Result<api::App> {
        let name = request.name.clone();
        let plan = self.plan(&Shown::default(), request)?;
        if !plan.bind.is_empty() || plan.state.is_some() {
            return Err(Error::BadRequest(
                "create the app first, and then bind or start it".into(),
            ));
        }
        let spec = AppSpec { name, routes: Some(Vec::new()), ..AppSpec::default() };
        self.create(spec, [vec![Edit::Settings(plan.settings)], plan.routes].concat()).await
    }

    /// Staging comes before a stop, so that a build that fails leaves the app running.
    pub async fn replace_document(&self, name: &AppName, request: Request) -> Result<()> {
        let app = self.find(name).await?;
        let plan = self.plan(&self.shown(std::slice::from_ref(&app)).await?[0], request)?;
        let binds = plan.bind.into_iter().map(SecretChange::Bind);
        for change in binds.chain(plan.unbind.into_iter().map(SecretChange::Unbind)) {
            self.change_secrets(name, change, false).await?;
        }
        let is_staged_now = self.stage_pending(&app).await?;
        let switch = match plan.state {
            Some(AppState::Started) if is_staged_now => Some(Edit::Start),
            Some(AppState::Started) if app.release.is_none() => {
                return Err(Error::NotStaged(format!(
                    "{name} has nothing staged to start: wait for its build, or run `vmc update`"
                )));
            }
            // A restart is a stop and at once a start, and the manager may see only the sum.
            Some(AppState::Started) => Some(Edit::Restart),
            Some(_) => Some(Edit::Stop),
            None => None,
        };
        let settings = (!plan.settings.is_empty()).then_some(Edit::Settings(plan.settings));
        let edits = settings.into_iter().chain(plan.routes).chain(switch).collect();
        let locked = self.lock(name, None).await?;
        self.operations.commit_all(locked, edits, &self.signature()).await.map(drop)
    }

    /// The next change of the app's document stages it.
    pub async fn set_pending(&self, name: &AppName, package: &Package) -> Result<()> {
        let app = self.find(name).await?;
        self.require_package(&package.sha256).await?;
        Ok(self.operations.store.set_pending(&app.id, &package.sha256, true).await?)
    }

    /// One request takes the upload, so one that is repeated, on any controller, builds nothing twice.
    async fn stage_pending(&self, app: &App) -> Result<bool> {
        let store = &self.operations.store;
        let Some(digest) = store.take_pending(&app.id).await? else { return Ok(false) };
        let (package, settings) = (Some(digest.clone()), Default::default());
        let stage = api::Stage { package, manifest: None, settings, start: false, stream: false };
        let (sender, receiver) = progress::channel::<()>();
        let staging = async move { self.stage(&app.name, stage, None, &sender).await };
        match tokio::join!(staging, super::last_lines(receiver)) {
            (Ok(_), _) => Ok(true),
            (Err(Error::StepFailed { step, exit, .. }), output) => {
                Err(Error::StepFailed { step, exit, output })
            }
            // Only what may pass is tried again, or a bad upload would block even a stop.
            (Err(passing @ Error::Unavailable(_)), _) => {
                store.set_pending(&app.id, &digest, false).await?;
                Err(passing)
            }
            (Err(error), _) => Err(error),
        }
    }
}
