//! What a push asks for, from its flags and its file. `push` carries that out, and `plan` tries it.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use reqwest::StatusCode;
use serde::Deserialize;
use serde_json::{Map, Value};
use upkeep_api::missing_secrets;
use upkeep_model::{
    AppSpec, Megabytes,
    spec::{AppName, BindingName, Command, Image, Instances, Route, VariableName},
};

use crate::{
    client::{Client, status_of},
    manifest,
};

#[derive(clap::Args)]
#[group(id = "pushing")]
pub struct Flags {
    /// The app's name, or one of the file's apps [default: all that the file names]
    name: Option<AppName>,
    /// The folder to upload [default: the one that holds --file, else the current one]
    #[arg(long)]
    path: Option<PathBuf>,
    /// Run this container image, and upload nothing
    #[arg(long, value_name = "REF", conflicts_with_all = ["path", "build"])]
    image: Option<Image>,
    /// An upkeep.yml, a Cloud Foundry manifest, a Nomad job or Kubernetes objects, which flags
    /// override [default: upkeep.yml in the folder, if it has one]
    #[arg(short, long)]
    file: Option<PathBuf>,
    /// What to run, as `/bin/sh -c COMMAND`
    #[arg(long, allow_hyphen_values = true)]
    command: Option<String>,
    /// What to run once, on an agent, before any instance starts; '' for nothing
    #[arg(long, value_name = "COMMAND")]
    build: Option<String>,
    /// What must succeed in the new release before it is rolled out; '' for nothing
    #[arg(long, value_name = "COMMAND")]
    release_command: Option<String>,
    /// How many copies to run
    #[arg(long, allow_negative_numbers = true)]
    instances: Option<Instances>,
    /// The memory that each may use, such as 256M
    #[arg(long, value_name = "SIZE")]
    memory: Option<Megabytes>,
    /// A host name for the app, which a path may follow; may be repeated [default: NAME.localhost]
    #[arg(long, value_name = "ROUTE")]
    route: Vec<Route>,
    /// Share routes that other apps hold, as `share_routes: true` does
    #[arg(long)]
    share: bool,
    /// The app serves no traffic, so it is ready without listening on $PORT
    #[arg(long, conflicts_with = "route")]
    no_route: bool,
}

/// The push of one app.
pub struct Intent {
    pub name: AppName,
    pub manifest: Option<Map<String, Value>>,
    pub settings: Map<String, Value>,
    pub secrets: BTreeMap<VariableName, String>,
    /// With none, the app has no files.
    pub folder: Option<PathBuf>,
    in_flags: AppSpec,
    in_file: AppSpec,
    has_path_flag: bool,
}

/// What only the cluster can tell about a push.
pub struct Footing {
    pub is_new: bool,
    pub is_image: bool,
}

impl Flags {
    /// In the order in which they are pushed.
    pub fn intents(&self, reading: &manifest::Args) -> anyhow::Result<Vec<Intent>> {
        let beside_file =
            self.file.as_deref().and_then(Path::parent).filter(|dir| *dir != Path::new(""));
        let dir = self.path.as_deref().or(beside_file).unwrap_or(Path::new("."));
        let file = if self.file.is_some() { self.file.clone() } else { manifest::find_in(dir)? };
        ensure!(dir.is_dir(), "{} is not a folder", dir.display());
        let Some(file) = file else { return Ok(vec![self.intent(None, Some(dir.into()))?]) };
        let apps = reading.read(&file, self.name.as_ref())?.apps;
        let overrides = self.command.is_some() || self.image.is_some() || !self.route.is_empty();
        ensure!(
            apps.len() == 1 || !overrides,
            "{} has several apps: name the one that those flags are for",
            file.display()
        );
        let intent = |app: upkeep_import::App| {
            // With both flags, the folder is said outright. With --path alone, the file is in it.
            let outright = self.path.clone().filter(|_| self.file.is_some());
            let folder = outright.or_else(|| app.folder.as_ref().map(|it| dir.join(it)));
            if let Some(folder) = &folder {
                ensure!(folder.is_dir(), "{} is not a folder", folder.display());
            }
            self.intent(Some(app), folder)
        };
        apps.into_iter().map(intent).collect()
    }

    fn intent(
        &self,
        described: Option<upkeep_import::App>,
        folder: Option<PathBuf>,
    ) -> anyhow::Result<Intent> {
        let (mut in_file, secrets) = described.map(|app| (app.spec, app.secrets)).unzip();
        let name = (self.name.clone())
            .or(in_file.as_mut().and_then(|spec| spec.name.take()))
            .context("the app has no name: give one, or `name` in upkeep.yml")?;
        let in_flags = self.spec();
        let (manifest, mut settings) =
            (in_file.as_ref().map(as_patch).transpose()?, as_patch(&in_flags)?);
        for (key, flag) in [("build", &self.build), ("release_command", &self.release_command)] {
            settings
                .extend(flag.iter().filter(|it| it.is_empty()).map(|_| (key.into(), Value::Null)));
        }
        Ok(Intent {
            name,
            manifest,
            settings,
            secrets: secrets.unwrap_or_default(),
            folder,
            in_flags,
            in_file: in_file.unwrap_or_default(),
            has_path_flag: self.path.is_some(),
        })
    }

    fn spec(&self) -> AppSpec {
        let shell =
            |text: &Option<String>| text.clone().filter(|it| !it.is_empty()).map(Command::Shell);
        AppSpec {
            command: self.command.clone().map(Command::Shell),
            image: self.image.clone(),
            build: shell(&self.build),
            release_command: shell(&self.release_command),
            instances: self.instances,
            memory: self.memory,
            routes: (self.no_route || !self.route.is_empty()).then(|| self.route.clone()),
            share_routes: self.share.then_some(true),
            ..AppSpec::default()
        }
    }
}

impl Intent {
    pub fn bindings(&self) -> &[BindingName] {
        self.in_file.bindings.as_deref().unwrap_or_default()
    }

    /// Looks at the app as it is, and unsets what a change between image and folder leaves over.
    pub async fn adapt(&mut self, client: &Client) -> anyhow::Result<Footing> {
        let name = &self.name;
        let was_image = match client.app(name).await {
            Err(error) if status_of(&error) == Some(StatusCode::NOT_FOUND) => None,
            found => Some(found?.spec.image.is_some()),
        };
        let names_image = self.in_flags.image.is_some() || self.in_file.image.is_some();
        let keeps_image =
            was_image == Some(true) && !self.has_path_flag && !names_image && self.folder.is_some();
        ensure!(
            !keeps_image || self.manifest.is_none(),
            "{name} runs an image, and its file names none: add `image`, or give --path to run a folder instead"
        );
        let is_image = names_image || keeps_image;
        if was_image == Some(!is_image) {
            // What says how to run a folder means nothing to an image, nor the other way round.
            for key in ["image", "command", "args", "build", "runtime", "container_ports"] {
                if self.manifest.as_ref().is_none_or(|file| !file.contains_key(key)) {
                    self.settings.entry(key).or_insert(Value::Null);
                }
            }
        }
        Ok(Footing { is_new: was_image.is_none(), is_image })
    }

    /// A new app has nothing but what its push brings.
    pub fn require_whole(&self) -> anyhow::Result<()> {
        self.in_flags.require_program().or_else(|_| self.in_file.require_program())?;
        let named = self.in_file.secrets.iter().flatten();
        let missing = Vec::from_iter(named.filter(|it| !self.secrets.contains_key(it)).cloned());
        ensure!(missing.is_empty(), missing_secrets(&self.name, &missing, " --create"));
        Ok(())
    }
}

/// Goes through the parser once more, so that flags are held to the same rules as a file.
fn as_patch(spec: &AppSpec) -> anyhow::Result<Map<String, Value>> {
    let json = serde_json::to_value(spec)?;
    AppSpec::deserialize(&json)?.validate()?;
    Ok(serde_json::from_value(json)?)
}
