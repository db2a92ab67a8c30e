//! Packages on this machine. Each is downloaded once, checked, and kept unpacked while an instance
//! uses it, with one spare copy ready so that a restart is a rename and not a copy.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    io::{self, Seek},
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use anyhow::{Context, ensure};
use tokio::{
    io::AsyncWriteExt,
    net::unix::pipe,
    sync::{OnceCell, Semaphore},
    task::spawn_blocking,
};
use tokio_util::task::AbortOnDropHandle;
use upkeep_agent_core::{Agent, Job};
use upkeep_daemon::Secret;
use upkeep_model::{Digest, Package};
use upkeep_package::{Hasher, Limits, Owner};

use crate::{
    Args,
    scratch::{Held, Scratch},
    state::Layout,
};

/// Of one package. A queue shared by all would put a small app's restart behind a large one's copies.
/// With one, a burst of starts would leave cores idle between its copies.
const COPIES_AT_ONCE: usize = 2;
/// A spare is not replaced until the launch that took it has had the cores to itself.
const SPARE_DELAY: Duration = Duration::from_millis(50);
const PIPE_BYTES: usize = 1 << 20;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const STALL_TIMEOUT: Duration = Duration::from_secs(120);

pub struct Packages {
    dir: PathBuf,
    downloads: PathBuf,
    scratch: Scratch,
    copier: Copier,
    http: reqwest::Client,
    token: Secret,

    cache: Mutex<BTreeMap<Digest, Arc<Cached>>>,
}

#[derive(Default)]
struct Cached {
    unpacked: OnceCell<Arc<Original>>,
    spare: Mutex<Option<Copying>>,
}

/// An unpacked package, which nothing ever runs in.
struct Original {
    files: Held,
    copiers: Semaphore,
}

impl Original {
    fn new(files: Held) -> Arc<Original> {
        Arc::new(Original { files, copiers: Semaphore::new(COPIES_AT_ONCE) })
    }
}

type Copying = AbortOnDropHandle<io::Result<Held>>;

#[derive(Clone)]
struct Copier {
    scratch: Scratch,
    owner: Option<Owner>,
}

impl Copier {
    /// Takes that many of the original's [`COPIES_AT_ONCE`].
    fn copy(&self, from: Arc<Original>, turns: usize) -> Copying {
        let (to, owner) = (self.scratch.reserve(), self.owner);
        AbortOnDropHandle::new(tokio::spawn(async move {
            let (_turns, from) = (from.copiers.acquire_many(turns as u32).await, from.clone());
            spawn_blocking(move || {
                upkeep_package::copy_tree(&from.files.path, &to.path, owner).map(|()| to)
            })
            .await?
        }))
    }
}

impl Packages {
    pub fn open(
        layout: &Layout,
        scratch: Scratch,
        owner: Option<Owner>,
        args: &Args,
    ) -> anyhow::Result<Packages> {
        let http =
            args.common.http_client()?.connect_timeout(CONNECT_TIMEOUT).read_timeout(STALL_TIMEOUT);
        // Unpacked files are not synced, so they are trusted only until the machine restarts.
        let dir =
            layout.packages().join(fs::read_to_string("/proc/sys/kernel/random/boot_id")?.trim());
        fs::create_dir_all(&dir)?;
        for other in fs::read_dir(layout.packages())?.flatten().filter(|entry| entry.path() != dir)
        {
            scratch.discard(&other.path());
        }
        let mut cache = BTreeMap::new();
        for entry in fs::read_dir(&dir)?.flatten() {
            let unpacked = OnceCell::new_with(Some(Original::new(scratch.hold(entry.path()))));
            let digest = entry.path().file_stem().and_then(|stem| stem.to_str()?.parse().ok());
            cache
                .extend(digest.map(|digest| {
                    (digest, Arc::new(Cached { unpacked, spare: Mutex::default() }))
                }));
        }

        Ok(Packages {
            dir,
            downloads: layout.scratch(),
            copier: Copier { scratch: scratch.clone(), owner },
            scratch,
            // Downloads are rare, and an idle connection would keep its large buffer.
            http: http.pool_max_idle_per_host(0).build()?,
            token: args.agent_token.clone(),
            cache: cache.into(),
        })
    }

    fn cache(&self) -> MutexGuard<'_, BTreeMap<Digest, Arc<Cached>>> {
        self.cache.lock().expect("nothing panics with this held")
    }

    /// A writable copy of the package, for one instance.
    pub async fn check_out(&self, job: &Job) -> anyhow::Result<Held> {
        let digest = job.package().context("it has no package")?;
        let cached = self.cache().entry(digest.clone()).or_default().clone();
        let unpacked = cached.unpacked.get_or_try_init(|| async {
            // Boxed, so that the starts that wait for it do not each pay for its size.
            let fetch = Box::pin(self.fetch(digest, &job.package_uri, job.from_our_controller));
            let fetched = fetch.await?;
            // An evicted copy of the same package may not have gone yet.
            let kept = self.dir.join(format!("{digest}.{:08x}", rand::random::<u32>()));
            fs::rename(&fetched.path, &kept)?;
            anyhow::Ok(Original::new(self.scratch.hold(kept)))
        });
        let unpacked = unpacked.await?;
        let copy = cached.spare().take().unwrap_or_else(|| self.copier.copy(unpacked.clone(), 1));
        let (copier, cached) = (self.copier.clone(), Arc::downgrade(&cached));
        tokio::spawn(async move {
            tokio::time::sleep(SPARE_DELAY).await;
            cached.upgrade().inspect(|cached| cached.keep_spare(&copier));
        });
        copy.await?.context("cannot copy the package")
    }

    /// The same for a build, which runs once and needs no spare.
    pub async fn check_out_once(&self, digest: &Digest, uri: &str) -> anyhow::Result<Held> {
        self.copier
            .copy(Original::new(self.fetch(digest, uri, true).await?), 1)
            .await?
            .context("cannot copy the package")
    }

    /// Our token goes only to our own controllers. A baseline start may name any server.
    async fn fetch(&self, digest: &Digest, uri: &str, is_ours: bool) -> anyhow::Result<Held> {
        let request = self.http.get(uri);
        let request = if is_ours { request.bearer_auth(self.token.reveal()) } else { request };
        let (into, (sender, receiver)) = (self.scratch.reserve(), pipe::pipe()?);
        // The usual 64 KiB would have the two ends take turns. It works without, too.
        let _ = rustix::pipe::fcntl_setpipe_size(&sender, PIPE_BYTES);
        let archive = fs::File::from(receiver.into_blocking_fd()?);
        // As it arrives. That is safe with any bytes, and none is used until the digest has matched.
        let unpacking = spawn_blocking(move || {
            fs::create_dir(&into.path)?;
            upkeep_package::unpack(archive, &into.path, Limits::DEFAULT)?;
            anyhow::Ok(into)
        });
        self.download(digest, request, sender).await.context("cannot download the package")?;
        unpacking.await?.context("cannot unpack the package")
    }

    async fn download(
        &self,
        digest: &Digest,
        request: reqwest::RequestBuilder,
        mut unpacker: pipe::Sender,
    ) -> anyhow::Result<()> {
        let response = request.send().await;
        let mut response =
            response.and_then(|r| r.error_for_status()).map_err(reqwest::Error::without_url)?;
        let (mut hasher, mut size) = (Hasher::default(), 0);
        while let Some(chunk) = response.chunk().await? {
            size += chunk.len() as u64;
            ensure!(
                size <= Limits::DEFAULT.max_bytes,
                "it is over {} bytes",
                Limits::DEFAULT.max_bytes
            );
            hasher.update(&chunk);
            // If it has given up, a wrong digest is still the better explanation.
            let _ = unpacker.write_all(&chunk).await;
        }
        let found = hasher.finish();
        ensure!(
            [found.sha256, found.sha1].iter().any(|found| found == digest.as_str()),
            "it does not match its digest"
        );
        Ok(())
    }

    /// Packs a build's result and hands it to the controller.
    pub async fn upload(&self, dir: &Path, uri: &str) -> anyhow::Result<Package> {
        let (dir, mut file) = (dir.to_owned(), tempfile::tempfile_in(&self.downloads)?);
        let pack = move || {
            upkeep_package::pack_all(&dir, &mut file)?;
            file.rewind()?;
            anyhow::Ok(tokio::fs::File::from_std(file))
        };
        let request =
            self.http.post(uri).bearer_auth(self.token.reveal()).body(spawn_blocking(pack).await??);
        let response = request.send().await?;
        ensure!(
            response.status().is_success(),
            "{}",
            response.json::<upkeep_api::Problem>().await?.error
        );
        Ok(response.json().await?)
    }

    /// Evicts what no instance uses, crashed ones included, and has a spare of all that run.
    pub fn retain(&self, agent: &Agent) {
        let used: BTreeSet<_> =
            agent.instances().filter_map(|instance| instance.job.package()).collect();
        let mut cache = self.cache();
        cache.retain(|digest, _| used.contains(digest));
        for cached in agent.live().filter_map(|instance| cache.get(instance.job.package()?)) {
            cached.keep_spare(&self.copier);
        }
    }

    /// Dropping the cache would delete it, and the next run adopts instances that need it.
    pub fn keep_for_next_run(&self) {
        std::mem::forget(std::mem::take(&mut *self.cache()));
    }
}

impl Cached {
    fn keep_spare(&self, copier: &Copier) {
        if let Some(unpacked) = self.unpacked.get() {
            // A large copy uses several cores, so this must not run beside one that is awaited.
            self.spare().get_or_insert_with(|| copier.copy(unpacked.clone(), COPIES_AT_ONCE));
        }
    }

    fn spare(&self) -> MutexGuard<'_, Option<Copying>> {
        self.spare.lock().expect("nothing panics with this held")
    }
}
