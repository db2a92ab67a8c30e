//! The agent's folder, and the records in it by which the next agent takes over.
//!
//! Records are renamed into place by one thread, in order, and never synced: they have to survive
//! the agent's death, and after the machine's there is nothing left to adopt.

use std::{
    fs::{self, File, Permissions},
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::mpsc,
};

use anyhow::{Context, bail};
use rustix::fs::{CWD, RenameFlags, renameat_with};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::sync::oneshot;
use upkeep_agent_core::{Identity, Instance, TaskId};
use upkeep_model::{AgentId, InstanceId};

use crate::scratch::Scratch;

/// Of `identity.json` and each `instance.json`.
const FORMAT: u32 = 1;
const RECORD: &str = "instance.json";

#[derive(Clone)]
pub struct Layout(PathBuf);

impl Layout {
    pub fn root(&self) -> &Path {
        &self.0
    }

    fn identity(&self) -> PathBuf {
        self.0.join("identity.json")
    }

    /// One folder for each instance, with its records and logs.
    pub fn records(&self) -> PathBuf {
        self.0.join("instances")
    }

    /// One folder for each instance, to run in. Apps can reach no other part.
    pub fn apps(&self) -> PathBuf {
        self.0.join("apps")
    }

    pub fn packages(&self) -> PathBuf {
        self.0.join("packages")
    }

    pub fn secrets(&self) -> PathBuf {
        self.0.join("secrets")
    }

    pub fn scratch(&self) -> PathBuf {
        self.0.join("scratch")
    }

    pub fn record_dir(&self, id: &InstanceId) -> PathBuf {
        self.records().join(id.as_str())
    }

    /// Where a process's supervisor keeps its records and log.
    pub fn task_dir(&self, id: &TaskId) -> PathBuf {
        match id.process {
            0 => self.record_dir(&id.instance),
            n => self.record_dir(&id.instance).join(format!("sidecar.{n}")),
        }
    }

    pub fn work_dir(&self, id: &InstanceId) -> PathBuf {
        self.apps().join(id.as_str())
    }
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    content: T,
}

#[derive(Serialize, Deserialize)]
struct Named {
    id: AgentId,
    identity: Identity,
}

pub struct State {
    pub layout: Layout,
    jobs: mpsc::Sender<Box<dyn FnOnce() + Send>>,
    _lock: File,
}

impl State {
    pub fn open(dir: &Path) -> anyhow::Result<State> {
        fs::create_dir_all(dir)?;
        let layout = Layout(dir.canonicalize()?);
        let mut lock = File::options()
            .create(true)
            .write(true)
            .truncate(false)
            .open(dir.join("agent.lock"))?;
        lock.try_lock().context("another agent is using it")?;
        lock.set_len(0)?;
        writeln!(lock, "{}", std::process::id())?;
        let (passable, private) = (
            [layout.0.clone(), layout.apps()],
            [layout.records(), layout.packages(), layout.secrets(), layout.scratch()],
        );
        for (dir, mode) in
            passable.map(|dir| (dir, 0o711)).into_iter().chain(private.map(|dir| (dir, 0o700)))
        {
            fs::create_dir_all(&dir)?;
            fs::set_permissions(&dir, Permissions::from_mode(mode))?;
        }
        let (jobs, queue) = mpsc::channel::<Box<dyn FnOnce() + Send>>();
        std::thread::Builder::new()
            .name("records".into())
            .spawn(|| queue.into_iter().for_each(|job| job()))?;
        Ok(State { layout, jobs, _lock: lock })
    }

    pub fn identity(&self, given: Option<AgentId>) -> anyhow::Result<(AgentId, Identity)> {
        let stored = read::<Named>(&self.layout.identity())?;
        let id = match (given, &stored) {
            (Some(given), Some(stored)) if given != stored.id => {
                bail!("agent_id is {given}, but data_dir belongs to agent {}", stored.id)
            }
            (Some(id), _) => id,
            (None, Some(stored)) => stored.id.clone(),
            (None, None) => {
                let system = rustix::system::uname();
                let host = system
                    .nodename()
                    .to_string_lossy()
                    .replace(|c: char| !c.is_alphanumeric(), "-");
                format!("{host}-{:04x}", rand::random::<u16>())
                    .parse()
                    .map_err(anyhow::Error::msg)?
            }
        };
        Ok((id, stored.map(|stored| stored.identity).unwrap_or_default()))
    }

    pub fn instances(&self) -> anyhow::Result<Vec<Instance>> {
        let folders = fs::read_dir(self.layout.records())?.collect::<io::Result<Vec<_>>>()?;
        folders.iter().filter_map(|folder| read(&folder.path().join(RECORD)).transpose()).collect()
    }

    pub fn save_identity(&self, id: &AgentId, identity: Identity) {
        let named = Named { id: id.clone(), identity };
        self.write(self.layout.identity(), named, |draft, path| fs::rename(draft, path));
    }

    pub fn save(&self, instance: &Instance) {
        self.write(self.layout.record_dir(&instance.id).join(RECORD), instance, swap_in);
    }

    fn write(
        &self,
        path: PathBuf,
        content: impl Serialize,
        place: fn(&Path, &Path) -> io::Result<()>,
    ) {
        let json = serde_json::to_vec(&Versioned { format: FORMAT, content });
        self.later(move || {
            let draft = path.with_extension("new");
            let written = json.map_err(io::Error::from).and_then(|json| {
                fs::create_dir_all(path.parent().unwrap_or(&path))?;
                fs::write(&draft, json)?;
                place(&draft, &path)
            });
            if let Err(error) = written {
                tracing::error!(%error, path = %path.display(), "cannot save a record");
            }
        });
    }

    pub fn remove(&self, id: InstanceId, scratch: Scratch) {
        let layout = self.layout.clone();
        self.later(move || {
            [layout.record_dir(&id), layout.work_dir(&id)]
                .iter()
                .for_each(|dir| scratch.discard(dir))
        });
    }

    /// Resolves when everything asked for so far has been tried.
    pub fn flush(&self) -> impl Future<Output = ()> + use<> {
        let (done, wait) = oneshot::channel::<()>();
        self.later(|| drop(done));
        async { drop(wait.await) }
    }

    fn later(&self, job: impl FnOnce() + Send + 'static) {
        let _ = self.jobs.send(Box::new(job));
    }
}

/// As atomic as a rename. But ext4 answers a rename over a file by writing the new one to the disk,
/// which takes ten times as long, and a crash's replacement waits behind several saves. Only the
/// identity is worth that, as it matters after a power cut.
fn swap_in(draft: &Path, path: &Path) -> io::Result<()> {
    match renameat_with(CWD, draft, CWD, path, RenameFlags::EXCHANGE) {
        Ok(()) => fs::remove_file(draft),
        // There is no record yet, or the file system cannot swap.
        Err(_) => fs::rename(draft, path),
    }
}

pub fn is_recorded(record_dir: &Path) -> bool {
    record_dir.join(RECORD).exists()
}

/// `None` if there is no record, or only what a power cut left of one.
fn read<T: DeserializeOwned>(path: &Path) -> anyhow::Result<Option<T>> {
    let json = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        json => json.with_context(|| path.display().to_string())?,
    };
    let Ok(Versioned::<serde_json::Value> { format, content }) = serde_json::from_slice(&json)
    else {
        tracing::warn!(path = %path.display(), "ignoring a damaged record");
        return Ok(None);
    };
    if format != FORMAT {
        bail!(
            "{} has format {format}, from a newer upkeep; this one reads format {FORMAT}",
            path.display()
        );
    }
    serde_json::from_value(content).with_context(|| path.display().to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_draft_becomes_the_record_whether_or_not_there_was_one() {
        let dir = tempfile::tempdir().unwrap();
        let (draft, record) = (dir.path().join("draft"), dir.path().join(RECORD));
        for content in ["first", "second"] {
            fs::write(&draft, content).unwrap();
            swap_in(&draft, &record).unwrap();
            assert_eq!(fs::read_to_string(&record).unwrap(), content);
            assert!(!draft.exists());
        }
    }
}
