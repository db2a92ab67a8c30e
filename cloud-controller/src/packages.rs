//! The package store. A package is named by its content, so it never changes.

mod from_zip;

use std::{
    fs::File,
    io::{self, Read, Seek},
    os::unix::fs::{DirBuilderExt, FileExt},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, stream::BoxStream};
use object_store::{
    ClientOptions, GetResult, GetResultPayload, ObjectStore, ObjectStoreExt, RetryConfig,
    aws::{AmazonS3, AmazonS3Builder},
    buffered::BufWriter,
    local::LocalFileSystem,
};
use tokio::{io::AsyncWriteExt, time::timeout};
use tokio_util::io::ReaderStream;
use upkeep_daemon::{Secret, nearest_existing};
use upkeep_model::{Digest, Package};
use upkeep_package::{Hasher, Limits, apply_patch, verify};

use crate::{
    Args,
    error::{Error, Result},
    offload::offload,
};

const S3_TIMEOUT: Duration = Duration::from_secs(600);
/// An upload of the same content waits for this long at worst.
const DELETE_TIMEOUT: Duration = Duration::from_secs(60);
pub const MAX_UPLOAD_BYTES: u64 = 1 << 30;
const BUFFER_BYTES: usize = 1 << 20;
/// Smaller, as every agent may be downloading at once.
const DOWNLOAD_CHUNK_BYTES: usize = 256 << 10;

pub struct Packages {
    store: Arc<dyn ObjectStore>,
    /// An upload waits here, unnamed, until it has been checked.
    incoming: PathBuf,
}

pub struct Kept {
    pub package: Package,
    pub bytes: u64,
    /// The text form of its [`upkeep_package::Parts`].
    pub parts: String,
}

pub fn too_large() -> Error {
    Error::TooLarge(format!("a package may have {} MiB, compressed", MAX_UPLOAD_BYTES >> 20))
}

fn unavailable(error: impl std::fmt::Display) -> Error {
    Error::Unavailable(format!("package store: {error}"))
}

impl Packages {
    pub fn open(args: &Args) -> anyhow::Result<Packages> {
        let dir = &args.package_dir;
        let created = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(dir);
        created.with_context(|| format!("package_dir {}", dir.display()))?;
        Packages::at(args, dir)
    }

    fn at(args: &Args, dir: &Path) -> anyhow::Result<Packages> {
        let store: Arc<dyn ObjectStore> = match &args.s3_bucket {
            Some(bucket) => Arc::new(s3(args, bucket)?),
            // An upload is acknowledged only once it would survive a power cut.
            None => Arc::new(LocalFileSystem::new_with_prefix(dir)?.with_fsync(true)),
        };
        Ok(Packages { store, incoming: dir.into() })
    }

    /// Writes a small file and takes it away again.
    pub async fn probe(args: &Args) -> anyhow::Result<String> {
        let existing = nearest_existing(&args.package_dir)?;
        tempfile::tempfile_in(&existing)
            .with_context(|| format!("package_dir {}", args.package_dir.display()))?;
        let Packages { store, .. } = Packages::at(args, &existing)?;
        let location = format!("probe-{}", Secret::random().reveal()).into();
        store.put(&location, "probe".into()).await?;
        store.delete(&location).await?;
        Ok(format!("{store} can be written"))
    }

    /// Writes a body to a file with no name.
    pub async fn receive(
        &self,
        mut body: impl Stream<Item = Result<Bytes>> + Unpin,
    ) -> Result<File> {
        let file = tokio::fs::File::from_std(self.unnamed_file()?);
        let (mut file, mut size) = (tokio::io::BufWriter::with_capacity(BUFFER_BYTES, file), 0);
        while let Some(chunk) = body.next().await.transpose()? {
            size += chunk.len() as u64;
            if size > MAX_UPLOAD_BYTES {
                return Err(too_large());
            }
            file.write_all(&chunk).await.map_err(unavailable)?;
        }
        file.flush().await.map_err(unavailable)?;
        Ok(file.into_inner().into_std().await)
    }

    /// What a patch makes of its base, unchecked.
    pub async fn assemble(&self, patch: File, base: Option<File>) -> Result<File> {
        let (base, out) = (base.map_or_else(|| self.unnamed_file(), Ok)?, self.unnamed_file()?);
        offload(move || {
            let buffered = io::BufWriter::with_capacity(BUFFER_BYTES, &out);
            apply_patch(from_start(&patch), base, buffered, MAX_UPLOAD_BYTES)?;
            Ok(out)
        })
        .await
    }

    /// The files of a zip as a package, unchecked.
    pub async fn convert_zip(&self, zip: File) -> Result<File> {
        let out = self.unnamed_file()?;
        offload(move || from_zip::convert(zip, &out).map(|()| out)).await
    }

    /// Keeps nothing unless the whole is a package that an agent would unpack.
    /// `reserve` has to keep a copy that is here already from being collected.
    pub async fn put<F: Future<Output = Result<()>>>(
        &self,
        mut file: File,
        reserve: impl FnOnce(Digest) -> F,
    ) -> Result<Kept> {
        let another = || file.try_clone().map_err(unavailable);
        let (to_hash, to_verify) = (another()?, another()?);
        let ((package, bytes), parts) = tokio::try_join!(
            offload(move || identify(&to_hash)),
            offload(move || Ok(verify(from_start(&to_verify), Limits::DEFAULT)?.1.to_string())),
        )?;
        reserve(package.sha256.clone()).await?;
        let location = location(&package.sha256);
        if self.store.head(&location).await.is_err() {
            file.rewind().map_err(unavailable)?;
            let mut writer = BufWriter::new(self.store.clone(), location);
            let mut checked =
                tokio::io::BufReader::with_capacity(BUFFER_BYTES, tokio::fs::File::from_std(file));
            tokio::io::copy_buf(&mut checked, &mut writer).await.map_err(unavailable)?;
            writer.shutdown().await.map_err(unavailable)?;
        }
        Ok(Kept { package, bytes, parts })
    }

    pub async fn has(&self, digest: &Digest) -> Result<bool> {
        was_there(self.store.head(&location(digest)).await)
    }

    pub async fn delete(&self, digest: &Digest) -> Result<()> {
        let deleted = timeout(DELETE_TIMEOUT, self.store.delete(&location(digest))).await;
        was_there(deleted.map_err(unavailable)?).map(drop)
    }

    pub async fn get(
        &self,
        digest: &Digest,
    ) -> Result<BoxStream<'static, object_store::Result<Bytes>>> {
        Ok(match self.find(digest).await?.payload {
            // The library would go to another thread and back for every 8 KiB.
            GetResultPayload::File(file, _) => {
                ReaderStream::with_capacity(tokio::fs::File::from_std(file), DOWNLOAD_CHUNK_BYTES)
                    .map_err(|it| object_store::Error::Generic {
                        store: "local",
                        source: it.into(),
                    })
                    .boxed()
            }
            GetResultPayload::Stream(chunks) => chunks,
        })
    }

    /// From S3 it is fetched whole, as a request for each range could mean thousands.
    pub async fn open_file(&self, digest: &Digest) -> Result<File> {
        match self.find(digest).await?.payload {
            GetResultPayload::File(file, _) => Ok(file),
            GetResultPayload::Stream(chunks) => self.receive(chunks.map_err(unavailable)).await,
        }
    }

    async fn find(&self, digest: &Digest) -> Result<GetResult> {
        self.store.get(&location(digest)).await.map_err(|error| match error {
            object_store::Error::NotFound { .. } => Error::NoSuchPackage,
            error => unavailable(error),
        })
    }

    fn unnamed_file(&self) -> Result<File> {
        tempfile::tempfile_in(&self.incoming).map_err(unavailable)
    }
}

fn s3(args: &Args, bucket: &str) -> anyhow::Result<AmazonS3> {
    // Without keys the library would go and ask the cloud's metadata address for some.
    let (Some(id), Some(secret)) = (&args.s3_access_key, &args.s3_secret_key) else {
        anyhow::bail!("s3_bucket needs s3_access_key and s3_secret_key");
    };
    let is_plain = args.s3_endpoint.as_ref().is_some_and(|url| url.scheme() == "http");
    // The library's defaults cut a large download off after 30 s, and retry for minutes.
    let client = ClientOptions::new().with_allow_http(is_plain).with_timeout(S3_TIMEOUT);
    let builder = AmazonS3Builder::new()
        .with_bucket_name(bucket)
        .with_region(&args.s3_region)
        .with_access_key_id(id.reveal())
        .with_secret_access_key(secret.reveal())
        .with_client_options(client)
        .with_retry(RetryConfig { max_retries: 3, ..RetryConfig::default() });
    let endpoint = args.s3_endpoint.iter().map(|url| url.as_str().trim_end_matches('/'));
    endpoint
        .fold(builder, AmazonS3Builder::with_endpoint)
        .build()
        .context("the s3_ settings cannot be used")
}

fn was_there<T>(result: object_store::Result<T>) -> Result<bool> {
    match result {
        Ok(_) => Ok(true),
        Err(object_store::Error::NotFound { .. }) => Ok(false),
        Err(error) => Err(unavailable(error)),
    }
}

fn location(digest: &Digest) -> object_store::path::Path {
    format!("{digest}.tgz").into()
}

fn identify(file: &File) -> Result<(Package, u64)> {
    let mut hasher = Hasher::default();
    let mut content = io::BufReader::with_capacity(BUFFER_BYTES, from_start(file));
    let bytes = io::copy(&mut content, &mut hasher).map_err(unavailable)?;
    let digests = hasher.finish();
    let package = Package {
        sha256: digests.sha256.parse().map_err(unavailable)?,
        sha1: digests.sha1.parse().map_err(unavailable)?,
    };
    Ok((package, bytes))
}

/// A reader with a position of its own, which the clones of a file do not have.
fn from_start(file: &File) -> impl Read {
    struct Reader<'a>(&'a File, u64);
    impl Read for Reader<'_> {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            self.0.read_at(buffer, self.1).inspect(|&count| self.1 += count as u64)
        }
    }
    Reader(file, 0)
}

impl From<upkeep_package::Error> for Error {
    fn from(error: upkeep_package::Error) -> Error {
        match error {
            upkeep_package::Error::TooLarge(_) => too_large(),
            _ if error.is_bad_archive() => Error::BadRequest(format!("package: {error}")),
            _ => unavailable(error),
        }
    }
}

#[cfg(test)]
mod tests {
    use object_store::memory::InMemory;

    use super::*;

    /// As S3 does, that store gives a stream and no file.
    #[tokio::test]
    async fn a_base_can_come_from_a_store_that_is_no_folder() {
        let packages =
            Packages { store: Arc::new(InMemory::new()), incoming: std::env::temp_dir() };
        let dir = tempfile::tempdir().unwrap();
        let upload = async |parts, base| {
            let patch = packages.unnamed_file().unwrap();
            let changes = upkeep_package::pack_changes(dir.path(), &parts, &patch).unwrap();
            let assembled = packages.assemble(patch, base).await.unwrap();
            (changes.files, packages.put(assembled, async |_| Ok(())).await.unwrap())
        };
        std::fs::write(dir.path().join("old"), "old").unwrap();
        let (_, first) = upload(Default::default(), None).await;
        std::fs::write(dir.path().join("new"), "new").unwrap();
        let base = packages.open_file(&first.package.sha256).await.unwrap();
        let (sent, patched) = upload(first.parts.parse().unwrap(), Some(base)).await;
        assert_eq!((sent, patched.package), (1, upload(Default::default(), None).await.1.package));
    }
}
