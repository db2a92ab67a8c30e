//! `upkeep push`. Everything that can be refused is checked before anything is changed.

use std::cell::Cell;

use anyhow::{anyhow, ensure};
use reqwest::{Method, StatusCode};
use upkeep_api::{App, Progress, RELEASE_STEP, Stage, Staged, When};
use upkeep_model::{AppSpec, Digest, spec::AppName};

use crate::{
    client::{Client, status_of},
    intent::{Flags, Footing, Intent},
    manifest,
    narration::interruptibly,
    output::{note, say},
    upload::upload,
    waiting,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    flags: Flags,
    /// Return once the push is accepted
    #[arg(long)]
    no_wait: bool,
    #[command(flatten)]
    reading: manifest::Args,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let (intents, client) = (args.flags.intents(&args.reading)?, Client::current()?);
    for intent in intents {
        let (app, since) = push(&client, intent).await?;
        say(format_args!("Pushed {} as release {}.", app.name, app.release.unwrap_or_default()))?;
        if !args.no_wait {
            interruptibly(waiting::until_settled(&client, &app, since), "the push goes on").await?;
        }
    }
    Ok(())
}

/// Also gives the id of the last event from before the release.
async fn push(client: &Client, mut intent: Intent) -> anyhow::Result<(App, i64)> {
    let Footing { is_new, is_image } = intent.adapt(client).await?;
    let name = &intent.name;
    if is_new {
        intent.require_whole()?;
    }
    let package = match is_image {
        true => None,
        false => Some(upload(client, name, intent.folder.as_deref()).await?.sha256),
    };
    let created = if is_new { create(client, name).await? } else { None };
    // The generation of an app that we have made, and that has no release yet.
    let bare = Cell::new(created.map(|app| app.generation));
    let (since, goes_on) = (client.last_event_id().await?, Cell::new(false));
    let steps = async {
        provide(client, &intent, &bare).await?;
        stage(client, &intent, package, &goes_on).await
    };
    let staged = tokio::select! {
        staged = steps => staged,
        _ = tokio::signal::ctrl_c() => {
            ensure!(!goes_on.get(), "no longer watching, but the push goes on: see `upkeep events {name}`");
            Err(anyhow!("interrupted"))
        }
    };
    if let (Err(_), Some(bare)) = (&staged, bare.get()) {
        // Only if it is still as we made it: the stage may have gone through unacknowledged.
        let undo = client.call(Method::DELETE, format_args!("/apps/{name}")).if_at(bare);
        let _ = undo.send::<App>().await;
    }
    Ok((staged?.app, since))
}

/// Gives the app the bindings and secrets of its file, for its next release.
async fn provide(client: &Client, intent: &Intent, bare: &Cell<Option<u64>>) -> anyhow::Result<()> {
    let put =
        |below: String| client.call(Method::PUT, format_args!("/apps/{}/{below}", intent.name));
    let bindings = intent.bindings().iter().map(|it| put(format!("bindings/{it}")));
    let secrets = (intent.secrets.iter())
        .map(|(key, it)| put(format!("secrets/{key}")).body(it.clone().into(), it.len() as u64));
    for call in bindings.chain(secrets) {
        let app: App = call.query(&When { later: true }).send().await?;
        bare.set(bare.get().map(|_| app.generation));
    }
    Ok(())
}

/// Sets `goes_on` once leaving would no longer call the push off.
async fn stage(
    client: &Client,
    intent: &Intent,
    package: Option<Digest>,
    goes_on: &Cell<bool>,
) -> anyhow::Result<Staged> {
    let (manifest, settings) = (intent.manifest.clone(), intent.settings.clone());
    let stage = Stage { package, manifest, settings, start: true, stream: true };
    let show = |progress| {
        match progress {
            Progress::Step(step) => {
                goes_on.update(|it| it || step.starts_with(RELEASE_STEP));
                note(format_args!("{step}:"));
            }
            Progress::Output(line) => note(format_args!("  {}", line.data.trim_end())),
            _ => {}
        }
        Ok(())
    };
    client.post(format_args!("/apps/{}/stage", intent.name)).json(&stage).follow(show).await
}

pub async fn create(client: &Client, name: &AppName) -> anyhow::Result<Option<App>> {
    let bare = AppSpec { name: Some(name.clone()), ..AppSpec::default() };
    match client.post("/apps").json(&bare).send::<App>().await {
        // Another push was quicker, and this one is then simply the next.
        Err(error) if status_of(&error) == Some(StatusCode::CONFLICT) => Ok(None),
        created => created.map(Some),
    }
}
