//! Uploads a folder, sending only what the last upload for the app lacks.

use std::{fs::File, io::Seek, path::Path};

use anyhow::Context;
use indicatif::{HumanBytes, ProgressBar, ProgressStyle};
use reqwest::StatusCode;
use tokio_util::io::{InspectReader, ReaderStream};
use upkeep_api::{LastUpload, UploadQuery};
use upkeep_model::{Package, count, spec::AppName};
use upkeep_package::{Changes, Digests, Hasher, Parts};

use crate::{
    client::{Client, status_of},
    output::{note, say},
};

/// With no `dir`, the app has no files.
pub async fn upload(client: &Client, app: &AppName, dir: Option<&Path>) -> anyhow::Result<Package> {
    let path = format!("/apps/{app}/upload");
    // The list has up to 14 MB, and the link may be slow.
    let last: Option<LastUpload> = client.get(&path).taking_its_time().send().await?;
    if last.is_some() {
        match upload_against(last, client, &path, dir).await {
            Err(error) if may_be_the_bases_fault(&error) => {
                note("The last upload has been replaced, lost or damaged, so every file is sent.");
            }
            result => return result,
        }
    }
    upload_against(None, client, &path, dir).await
}

/// We pack nothing that the controller would call bad, unless what we had it copy is.
fn may_be_the_bases_fault(error: &anyhow::Error) -> bool {
    matches!(status_of(error), Some(StatusCode::CONFLICT | StatusCode::BAD_REQUEST))
}

async fn upload_against(
    base: Option<LastUpload>,
    client: &Client,
    path: &str,
    dir: Option<&Path>,
) -> anyhow::Result<Package> {
    let parts = base.as_ref().map_or(Ok(Parts::default()), |base| base.parts.parse());
    let parts = parts.context("cannot read what the cluster says of the last upload")?;
    let (patch, Changes { packed, files }) = pack(dir, &parts)?;
    let size = patch.metadata()?.len();
    let (body, bar) = with_progress(patch, size)?;
    let query = UploadQuery { base: base.map(|base| base.package) };
    let package = client.post(path).query(&query).body(body, size).taking_its_time().send().await;
    bar.finish_and_clear();
    let package = package?;
    let some_of = if files < packed.files { format!("{files} of ") } else { String::new() };
    say(format_args!("Uploaded {some_of}{} ({}).", count(packed.files, "file"), HumanBytes(size)))?;
    Ok(package)
}

/// What [`upload`] would give, with nothing sent.
pub fn identify(dir: Option<&Path>) -> anyhow::Result<Package> {
    let ((patch, _), mut hasher) = (pack(dir, &Parts::default())?, Hasher::default());
    upkeep_package::apply_patch(patch, std::io::empty(), &mut hasher, u64::MAX)?;
    let Digests { sha1, sha256 } = hasher.finish();
    let digest = |hex: String| hex.parse().map_err(anyhow::Error::msg);
    Ok(Package { sha256: digest(sha256)?, sha1: digest(sha1)? })
}

/// The patch against `base`, to be read from its start.
fn pack(dir: Option<&Path>, base: &Parts) -> anyhow::Result<(File, Changes)> {
    let Some(dir) = dir else { return pack(Some(tempfile::tempdir()?.path()), base) };
    let (spinner, mut patch) =
        (ProgressBar::new_spinner().with_message("Packing"), tempfile::tempfile()?);
    spinner.enable_steady_tick(std::time::Duration::from_millis(100));
    let changes = upkeep_package::pack_changes(dir, base, &mut patch);
    spinner.finish_and_clear();
    let changes = changes.with_context(|| format!("cannot pack {}", dir.display()))?;
    patch.rewind()?;
    Ok((patch, changes))
}

fn with_progress(file: File, size: u64) -> anyhow::Result<(reqwest::Body, ProgressBar)> {
    let style =
        ProgressStyle::with_template("Uploading {bar:30} {bytes} of {total_bytes}, {eta} left")?;
    let bar = ProgressBar::new(size).with_style(style);
    let counted = InspectReader::new(tokio::fs::File::from_std(file), {
        let bar = bar.clone();
        move |chunk| bar.inc(chunk.len() as u64)
    });
    Ok((reqwest::Body::wrap_stream(ReaderStream::with_capacity(counted, 256 * 1024)), bar))
}
