//! One push, taken through every step that could refuse it, on an edit that is then dropped.

use upkeep_api::{AppPlan, FilesChange, Push, PushEffect};
use upkeep_controller_core::{
    edit::{self, Changes, Edit},
    quota::Share,
};
use upkeep_model::{App, AppSpec, Package, Payload, PinnedImage, SecretsId, spec::Route};
use upkeep_plan::difference;
use upkeep_store::AppEdit;

use crate::{
    error::{Error, Result},
    operations::{
        Operations, SecretChange, User, check_key, routes::route_is_held, secrets::check_size,
        staging::require_one_source,
    },
};

/// A push that would be accepted.
pub struct Trial {
    /// `None` for a new app.
    pub before: Option<App>,
    pub after: App,
}

impl User {
    /// `earlier` are taken as done, though the database knows nothing of them.
    pub(super) async fn try_push(
        &self,
        push: Push,
        earlier: &[Trial],
    ) -> Result<(AppPlan, Option<Trial>)> {
        let mut plan = AppPlan {
            name: push.name.clone(),
            effect: PushEffect::Refused,
            release: None,
            files: None,
            changes: Vec::new(),
            refusals: Vec::new(),
            assumptions: Vec::new(),
            instances: None,
        };
        let tried = self.try_steps(push, earlier, &mut plan).await;
        let trial = note_refusal(tried, &mut plan)?.filter(|_| plan.refusals.is_empty());
        if let Some(Trial { before, after }) = &trial {
            plan.release = after.release.as_ref().map(|(number, _)| *number);
            plan.effect = match before {
                None => PushEffect::NewApp,
                Some(it) if it.version() != after.version() => PushEffect::NewRelease,
                Some(_) if plan.changes.is_empty() => PushEffect::Unchanged,
                Some(_) => PushEffect::InPlace,
            };
        }
        Ok((plan, trial))
    }

    /// It goes on past a refusal wherever it can, so that one plan shows them all.
    async fn try_steps(&self, push: Push, earlier: &[Trial], plan: &mut AppPlan) -> Result<Trial> {
        let operations = &*self.operations;
        let Operations { store, args, key, .. } = operations;
        let Push { name, package, manifest, settings, bindings, secrets } = push;
        if !secrets.is_empty() {
            check_key(store, key).await?;
        }
        let last_upload = store.last_uploaded_package(&self.name, &name).await?;
        let (mut locked, is_new) = match store.app_named(&name).await? {
            Some(app) if !self.may_see(&app.owner) => return Err(Error::NameTaken(name)),
            Some(_) => (self.lock(&name, None).await?, false),
            None => {
                let number = earlier.len() as u32;
                (store.draft_app(number, &name, &self.name, &args.partition).await?, true)
            }
        };
        let before = (!is_new).then(|| locked.app.clone());

        let stored = locked.secrets().await?;
        let mut set = stored.clone();
        let secrets = secrets.into_iter().map(|(key, value)| SecretChange::Set(key, value.into()));
        for change in bindings.into_iter().map(SecretChange::Bind).chain(secrets) {
            note_refusal(self.amend_secrets(&mut locked, &mut set, change).await, plan)?;
        }
        note_refusal(check_size(&name, &set), plan)?;
        let opened = [operations.open(&stored)?, operations.open(&set)?];

        let changes = Changes { manifest, settings };
        let spec = changes.applied_to(&locked.app, &locked.manifest)?;
        spec.require_program()?;
        let flags = if is_new { " --create" } else { "" };
        note_refusal(operations.require_secrets(&name, &set, &spec, flags), plan)?;
        require_one_source(package.is_some(), &spec)?;
        let current = locked.app.release.as_ref().map(|(_, release)| release.clone());
        plan.files = package.as_ref().map(|package| {
            // A release has what its build made, so only the last upload can tell.
            let known = match current.as_ref().and_then(|it| it.package()) {
                Some(_) if locked.app.spec.build.is_some() => last_upload.as_ref(),
                running => running.map(|it| &it.sha256),
            };
            match known {
                None => FilesChange::New,
                Some(digest) if *digest == package.sha256 => FilesChange::Unchanged,
                Some(_) => FilesChange::Changed,
            }
        });
        if current.as_ref().is_some_and(|it| it.secrets != locked.app.secrets) {
            plan.assumptions.push("secrets that were changed earlier take effect now".into());
        }

        let payload = likely_payload(package, &spec, current.map(|it| it.payload()), plan);
        let sealed = (set != stored).then(|| {
            let id = Some(SecretsId::random(&mut rand::rng()));
            Edit::Secrets { id, done: String::new(), rolls: false }
        });
        for edit in sealed.into_iter().chain([Edit::Stage { payload, changes, start: true }]) {
            edit::apply(edit, &mut locked.app, &mut locked.manifest, &args.domain)?;
        }
        note_refusal(try_routes(&mut locked, before.as_ref(), earlier).await, plan)?;
        note_refusal(operations.try_quota(&mut locked, before.as_ref(), earlier).await, plan)?;
        plan.changes = difference::of_settings(before.as_ref(), &locked.app, &opened);
        plan.changes.extend(difference::of_secrets(&stored, &set));
        Ok(Trial { before, after: locked.app })
    }
}

/// Only an error that says nothing about the push is one of the plan.
fn note_refusal<T>(result: Result<T>, plan: &mut AppPlan) -> Result<Option<T>> {
    match result {
        Ok(value) => return Ok(Some(value)),
        Err(error @ Error::Unavailable(_)) => return Err(error),
        Err(refusal) => plan.refusals.push(refusal.to_string()),
    }
    Ok(None)
}

/// Builds, pulls and release commands run on agents, so a plan has to suppose what they come to.
fn likely_payload(
    package: Option<Package>,
    spec: &AppSpec,
    current: Option<Payload>,
    plan: &mut AppPlan,
) -> Payload {
    let mut assume = |what: String| plan.assumptions.push(what);
    if spec.release_command.is_some() {
        assume("the release command succeeds".into());
    }
    let (built_for, pinned) = match current {
        Some(Payload::Package { built_for, .. }) => (built_for, Vec::new()),
        Some(Payload::Images(pinned)) => (None, pinned),
        None => (None, Vec::new()),
    };
    match package {
        Some(package) if spec.build.is_none() => package.into(),
        Some(package) => {
            assume("the build succeeds, and does not make the very files that run now".into());
            Payload::Package { package, built_for }
        }
        None => Payload::Images(Vec::from_iter(spec.images().into_iter().map(|image| {
            let known = pinned.iter().find(|it| it.reference == image).cloned();
            assume(match known {
                Some(_) => format!(
                    "{image} is still the image that runs; if not, the push makes a release"
                ),
                None => format!("{image} can be pulled"),
            });
            known.unwrap_or(PinnedImage { reference: image.clone(), pin: image })
        }))),
    }
}

async fn try_routes(locked: &mut AppEdit, before: Option<&App>, earlier: &[Trial]) -> Result<()> {
    let mut unclaimed: Vec<Route> = before.map(|it| it.routes.clone()).unwrap_or_default();
    let gained = |route: &&Route| locked.app.routes.contains(route) && !unclaimed.contains(route);
    for Trial { after, .. } in earlier.iter().filter(|_| locked.app.spec.share_routes != Some(true))
    {
        if let Some(route) = after.routes.iter().find(gained) {
            return Err(route_is_held(route, &after.name));
        }
    }
    // The database still shows those that the earlier pushes give up as held.
    unclaimed.extend(earlier.iter().flat_map(|it| &it.before).flat_map(|it| it.routes.clone()));
    Operations::claim_routes(locked, &unclaimed, false).await
}

impl Operations {
    async fn try_quota(
        &self,
        locked: &mut AppEdit,
        before: Option<&App>,
        earlier: &[Trial],
    ) -> Result<()> {
        let Some(mut others) = locked.lock_quota().await? else { return Ok(()) };
        for Trial { after, .. } in earlier.iter().filter(|it| it.after.owner == locked.app.owner) {
            others.retain(|other| other.id != after.id);
            others.push(after.clone());
        }
        let (before, after) = (Share::total(before), Share::of(&locked.app));
        self.args.quota().admits(Share::total(&others), before, after).map_err(Error::OverQuota)
    }
}
