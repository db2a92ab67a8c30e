//! From an uploaded folder or an image to a release.

use bytes::Bytes;
use futures_util::{Stream, stream::BoxStream};
use upkeep_api as api;
use upkeep_controller_core::edit::{Changes, Edit};
use upkeep_daemon::progress::Sender;
use upkeep_model::{App, AppSpec, Digest, Needs, Package, Payload, spec::AppName};
use upkeep_protocol::{Build, Work};
use upkeep_store::AppEdit;

use super::{Caller, Operations, User, one_offs::Step};
use crate::error::{Error, Result};

impl Caller {
    pub async fn upload(&self, body: impl Stream<Item = Result<Bytes>> + Unpin) -> Result<Package> {
        let file = self.operations.packages.receive(body).await?;
        Ok(self.operations.keep_package(file, self.user.as_ref()).await?.package)
    }

    pub async fn download(
        &self,
        digest: &Digest,
    ) -> Result<BoxStream<'static, object_store::Result<Bytes>>> {
        if let Some(user) = &self.user {
            user.require_package(digest).await?;
        }
        self.operations.packages.get(digest).await
    }
}

impl User {
    /// Nothing is written until every step has succeeded, so one that fails leaves the app as it was.
    pub async fn stage<T>(
        &self,
        name: &AppName,
        stage: api::Stage,
        expected: Option<u64>,
        progress: &Sender<T>,
    ) -> Result<api::App> {
        let operations = &self.operations;
        let uploaded = match &stage.package {
            Some(digest) => Some(operations.uploaded(digest, self).await?),
            None => None,
        };
        let changes = Changes { manifest: stage.manifest, settings: stage.settings };
        let mut locked = self.lock(name, expected).await?;
        let spec = changes.applied_to(&locked.app, &locked.manifest)?;
        spec.require_program()?;
        operations.require_secrets(name, &locked.secrets().await?, &spec, "")?;
        require_one_source(uploaded.is_some(), &spec)?;
        let before = locked.app.clone();
        let lock_again = async || match self.lock(name, expected).await? {
            locked if !is_overtaken(&before, &locked.app) => Ok(locked),
            _ => Err(Error::Overtaken(name.clone())),
        };

        let payload = match uploaded {
            Some(package) if spec.build.is_none() => package.into(),
            uploaded => {
                drop(locked);
                let made = operations.make(uploaded, &spec, progress).await?;
                locked = lock_again().await?;
                made
            }
        };
        let edit = Edit::Stage { payload, changes, start: stage.start };
        if let Some(command) = spec.release_command {
            let app = operations.rehearse(locked, edit.clone()).await?;
            self.migrate(&app, command, progress).await?;
            locked = lock_again().await?;
        }
        let app = operations.commit(locked, edit, &self.signature()).await?;
        Ok(super::views::summary(&app, None))
    }
}

pub(super) fn require_one_source(has_upload: bool, spec: &AppSpec) -> Result<()> {
    match (has_upload, &spec.image) {
        (true, Some(_)) => Err(bad("package: the app is an image; unset `image` to run an upload")),
        (false, None) => Err(bad("package: give an upload, or an `image` in the settings")),
        _ => Ok(()),
    }
}

fn bad(problem: &str) -> Error {
    Error::BadRequest(problem.into())
}

/// Going back to the release that still served, as a revert does, overtakes nothing.
fn is_overtaken(before: &App, now: &App) -> bool {
    let had = |payload| {
        before.release.iter().chain(before.outgoing()).any(|(_, it)| it.payload() == payload)
    };
    now.id != before.id || now.release.as_ref().is_some_and(|(_, it)| !had(it.payload()))
}

impl Operations {
    async fn uploaded(&self, digest: &Digest, user: &User) -> Result<Package> {
        let package = self.store.want_package(digest).await?;
        // A row can be without its file: after a restore, or a collection that broke off.
        let is_stored = self.packages.has(digest).await?;
        let is_theirs = user.has_package(digest).await?;
        package
            .filter(|_| is_stored && is_theirs)
            .ok_or(bad("package: it has not been uploaded, or has been collected"))
    }

    /// The app as `edit` would leave it. It fails wherever the edit would, and changes nothing.
    async fn rehearse(&self, mut locked: AppEdit, edit: Edit) -> Result<App> {
        self.apply(&mut locked, vec![edit]).await?;
        Ok(locked.app)
    }

    /// Builds the upload, or else pins the images.
    async fn make<T>(
        &self,
        uploaded: Option<Package>,
        spec: &AppSpec,
        progress: &Sender<T>,
    ) -> Result<Payload> {
        let _under_way = self.activity.builds.begin();
        let config = self.controller().config().clone();
        let (name, doing, work) = match uploaded.zip(spec.build.clone()) {
            Some((package, command)) => {
                let build = Build {
                    download_uri: config.package_url(&package.sha256),
                    upload_uri: config.packages_url(),
                    package: package.sha256,
                    command,
                    env: spec.env.clone().unwrap_or_default(),
                    runtime: spec.runtime.clone(),
                };
                ("the build", "Building", Work::Build(build))
            }
            None => ("the pull", "Pulling", Work::Pin(spec.images())),
        };
        let step =
            Step { name, doing, timeout: Some(self.args.build_timeout), outlives_client: false };
        step.made(self.do_once(&step, Needs::of(spec), work, progress).await?)
    }
}
