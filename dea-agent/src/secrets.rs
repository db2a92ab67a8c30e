//! The secrets of the instances on this machine.
//!
//! A set is fetched once and kept, so that healing needs no controller. It comes sealed with the
//! agents' token, and stays so on disk.

use std::{
    collections::BTreeMap,
    fs,
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use anyhow::{Context, bail};
use tokio::sync::OnceCell;
use upkeep_agent_core::{Agent, Job};
use upkeep_api::Problem;
use upkeep_daemon::Secret;
use upkeep_model::{Mask, Secrets, SecretsId};
use upkeep_sealing::Key;

use crate::{Args, state::Layout};

const FETCH_TIMEOUT: Duration = Duration::from_secs(10);
const REFETCH_PAUSE: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Vault(Arc<Inner>);

struct Inner {
    dir: PathBuf,
    key: Key,
    token: Secret,
    http: reqwest::Client,
    sets: Mutex<BTreeMap<SecretsId, Arc<OnceCell<Arc<Revealed>>>>>,
}

#[derive(Default)]
pub struct Revealed {
    pub values: Secrets,
    mask: Mask,
}

impl Revealed {
    pub fn for_lines(&self) -> impl FnMut(String) -> String {
        self.mask.for_lines()
    }
}

impl Vault {
    pub fn open(layout: &Layout, args: &Args) -> anyhow::Result<Vault> {
        let vault = Vault(Arc::new(Inner {
            dir: layout.secrets(),
            key: Key::derive(args.agent_token.reveal()),
            token: args.agent_token.clone(),
            http: args.common.http_client()?.timeout(FETCH_TIMEOUT).build()?,
            sets: Mutex::default(),
        }));
        for file in fs::read_dir(&vault.0.dir)?.flatten() {
            let Ok(id) = file.file_name().to_string_lossy().parse() else { continue };
            let set = vault.reveal(&id, &fs::read(file.path())?).ok();
            vault.sets().insert(id, OnceCell::new_with(set).into());
        }
        Ok(vault)
    }

    fn sets(&self) -> MutexGuard<'_, BTreeMap<SecretsId, Arc<OnceCell<Arc<Revealed>>>>> {
        self.0.sets.lock().expect("nothing panics with this held")
    }

    pub async fn of(&self, job: &Job) -> anyhow::Result<Arc<Revealed>> {
        let Some(id) = &job.release.secrets else { return Ok(Arc::default()) };
        let set = self.sets().entry(id.clone()).or_default().clone();
        let fetched = set.get_or_try_init(|| Box::pin(self.fetch(id, job))).await;
        fetched.cloned().context("cannot fetch its secrets")
    }

    pub fn at_hand(&self, job: &Job) -> Option<Arc<Revealed>> {
        let Some(id) = &job.release.secrets else { return Some(Arc::default()) };
        self.sets().get(id)?.get().cloned()
    }

    async fn fetch(&self, id: &SecretsId, job: &Job) -> anyhow::Result<Arc<Revealed>> {
        let request = self.0.http.get(job.secrets_uri.as_ref().context("nothing says where")?);
        let response = request.bearer_auth(self.0.token.reveal()).send().await;
        let response = response.map_err(reqwest::Error::without_url)?;
        if !response.status().is_success() {
            bail!("{}", response.json::<Problem>().await?.error);
        }
        let sealed = response.bytes().await?;
        let set = self.reveal(id, &sealed)?;
        fs::write(self.0.dir.join(id.as_str()), sealed)?;
        Ok(set)
    }

    fn reveal(&self, id: &SecretsId, sealed: &[u8]) -> anyhow::Result<Arc<Revealed>> {
        let values: Secrets = self.0.key.open(id.as_str(), &serde_json::from_slice(sealed)?)?;
        Ok(Arc::new(Revealed { mask: values.mask(), values }))
    }

    /// Forgets what no instance uses. Crashed ones count, for their successors and their logs.
    pub fn retain(&self, agent: &Agent) {
        self.sets().retain(|id, _| {
            let is_used = agent.instances().any(|it| it.job.release.secrets.as_ref() == Some(id));
            if !is_used {
                let _ = fs::remove_file(self.0.dir.join(id.as_str()));
            }
            is_used
        });
    }

    /// Fetches again what the last run had, if it was sealed with an earlier token.
    pub fn recover(&self, agent: &Agent) {
        for instance in agent.instances().filter(|it| self.at_hand(&it.job).is_none()) {
            let (vault, job) = (self.clone(), instance.job.clone());
            let is_wanted = move |vault: &Vault, job: &Job| {
                job.release.secrets.as_ref().is_some_and(|id| vault.sets().contains_key(id))
            };
            tokio::spawn(async move {
                while is_wanted(&vault, &job) && vault.of(&job).await.is_err() {
                    tokio::time::sleep(REFETCH_PAUSE).await;
                }
            });
        }
    }
}
