//! `upkeep init`.

use std::path::PathBuf;

use upkeep_model::shell_word;
use upkeep_provision::{Endpoint, Plan};

use crate::output::{note, say};

#[derive(clap::Args)]
pub struct Args {
    /// Where to write. Running it again keeps the secrets, the CA and settings that you have added
    dir: PathBuf,
    /// A NATS server; repeat it for a cluster
    #[arg(long, required = true, value_delimiter = ',', value_name = "HOST[:PORT]")]
    nats: Vec<Endpoint>,
    /// The Postgres server
    #[arg(long, value_name = "HOST[:PORT]")]
    postgres: Endpoint,
    /// A controller, as users and agents reach it; may be repeated
    #[arg(long, required = true, value_delimiter = ',', value_name = "HOST[:PORT]")]
    api: Vec<Endpoint>,
    /// Make no certificates, for a network that only this cluster is on
    #[arg(long)]
    no_tls: bool,
    /// The folder on each host that its role's folder is copied into
    #[arg(long, default_value = "/etc/upkeep")]
    prefix: PathBuf,
}

pub fn run(Args { dir, nats, postgres, api, no_tls, prefix }: Args) -> anyhow::Result<()> {
    let plan = Plan { nats, postgres, api, tls: !no_tls, prefix: std::path::absolute(prefix)? };
    let folders = plan.write(&dir)?;
    if plan.api.len() > 1 {
        note("The controllers must share their packages: give each the same s3_ settings.");
    }
    let surplus = dir.join(format!("cloud-controller-{}", plan.api.len() + 1));
    if surplus.exists() {
        note(format_args!(
            "{} is no longer used, but still holds valid secrets.",
            surplus.display()
        ));
    }
    Ok(say(format_args!(
        "Wrote {} in {}.\nCopy to each host only its own role's folder, into {}, and keep the rest private.\n\
         To use the CLI as the operator: . {}",
        folders.join(", "),
        dir.display(),
        plan.prefix.display(),
        shell_word(std::path::absolute(&dir)?.join("operator/env").display()),
    ))?)
}
