use std::{net::SocketAddr, path::PathBuf};

use upkeep_controller_core::quota::Share;
use upkeep_daemon::{CommonArgs, Secret};
use upkeep_model::{Megabytes, Partition, Span, spec::Host};
use upkeep_sealing::Key;
use url::Url;

#[derive(Clone, Debug, clap::Args, serde::Serialize)]
pub struct Args {
    /// postgres://USER:PASSWORD@HOST:PORT/DATABASE
    #[arg(long, env = "UPKEEP_DATABASE_URL", hide_env_values = true)]
    #[serde(skip)]
    pub database_url: Secret,
    /// Where the API listens
    #[arg(long, env = "UPKEEP_LISTEN", default_value = "127.0.0.1:9022")]
    pub listen: SocketAddr,
    /// How agents reach the API [default: the address that it listens on]
    #[arg(long, env = "UPKEEP_INTERNAL_URL")]
    internal_url: Option<Url>,
    /// The bearer token of the user `operator`, who may do everything. It can be left out once
    /// `upkeep token create` has made another
    #[arg(long, env = "UPKEEP_OPERATOR_TOKEN", hide_env_values = true)]
    #[serde(skip)]
    pub operator_token: Option<Secret>,
    /// The bearer token of the agents, who may only fetch packages and secrets, and upload builds
    #[arg(long, env = "UPKEEP_AGENT_TOKEN", hide_env_values = true)]
    #[serde(skip)]
    pub agent_token: Secret,
    /// Encrypts apps' secrets: at least 32 random characters, the same on all controllers. Keep a
    /// copy, apart from the database's backups
    #[arg(long, env = "UPKEEP_SECRET_KEY", hide_env_values = true)]
    #[serde(skip)]
    secret_key: Secret,
    /// The folder that holds the packages, shared by all controllers. With S3, only uploads
    /// while they are checked
    #[arg(long, env = "UPKEEP_PACKAGE_DIR")]
    pub package_dir: PathBuf,
    /// How many of each app's newest releases are kept, besides those that it runs or falls back on
    #[arg(long, env = "UPKEEP_RELEASES_KEPT", default_value_t = 10,
        value_parser = clap::value_parser!(u32).range(1..))]
    pub releases_kept: u32,
    /// How long a package that no release names is kept after its upload, and a deleted app's releases
    #[arg(long, env = "UPKEEP_PACKAGE_GRACE", default_value = "1h", value_parser = Span::period)]
    pub package_grace: Span,
    /// Keep the packages in this S3 bucket
    #[arg(long, env = "UPKEEP_S3_BUCKET")]
    pub s3_bucket: Option<String>,
    /// The address of an S3-compatible server [default: Amazon's]
    #[arg(long, env = "UPKEEP_S3_ENDPOINT")]
    pub s3_endpoint: Option<Url>,
    /// The bucket's region
    #[arg(long, env = "UPKEEP_S3_REGION", default_value = "us-east-1")]
    pub s3_region: String,
    /// The id of the key for the bucket
    #[arg(long, env = "UPKEEP_S3_ACCESS_KEY", hide_env_values = true)]
    #[serde(skip)]
    pub s3_access_key: Option<Secret>,
    /// That key's secret
    #[arg(long, env = "UPKEEP_S3_SECRET_KEY", hide_env_values = true)]
    #[serde(skip)]
    pub s3_secret_key: Option<Secret>,
    /// The API's certificate chain, as PEM [default: no TLS]
    #[arg(long, env = "UPKEEP_TLS_CERT")]
    pub tls_cert: Option<PathBuf>,
    /// Its private key, as PEM
    #[arg(long, env = "UPKEEP_TLS_KEY")]
    tls_key: Option<PathBuf>,
    /// The shard that this controller creates apps in, and places apps of
    #[arg(long, env = "UPKEEP_PARTITION", default_value_t)]
    pub partition: Partition,
    /// An app's default route is its name under this
    #[arg(long, env = "UPKEEP_DOMAIN", default_value = "localhost")]
    pub domain: Host,
    /// How long each of a build, a release command and the pull of an image may take
    #[arg(long, env = "UPKEEP_BUILD_TIMEOUT", default_value = "15m", value_parser = Span::period)]
    pub build_timeout: Span,
    /// How many apps a user who is no admin may have
    #[arg(long, env = "UPKEEP_QUOTA_APPS", default_value_t = 20)]
    quota_apps: u32,
    /// How many routes those apps may have together
    #[arg(long, env = "UPKEEP_QUOTA_ROUTES", default_value_t = 40)]
    quota_routes: u32,
    /// How much memory the started ones may reserve together
    #[arg(long, env = "UPKEEP_QUOTA_MEMORY", default_value = "2G")]
    quota_memory: Megabytes,
    /// Let anyone who reaches the API make themselves a user, and so run code on the agents
    #[arg(long, env = "UPKEEP_OPEN_REGISTRATION")]
    pub open_registration: bool,
    /// How long a login with a password lasts
    #[arg(long, env = "UPKEEP_LOGIN_LIFETIME", default_value = "168h", value_parser = Span::period)]
    pub login_lifetime: Span,
    /// Where to POST what needs a person: flapping, failed rollouts, lost agents, brakes. The same
    /// on all controllers [default: nowhere]
    #[arg(long, env = "UPKEEP_WEBHOOK_URL", hide_env_values = true)]
    #[serde(skip)]
    pub webhook_url: Option<Secret>,
    /// Sign each of those requests with this, by HMAC-SHA256
    #[arg(long, env = "UPKEEP_WEBHOOK_SECRET", hide_env_values = true)]
    #[serde(skip)]
    pub webhook_secret: Option<Secret>,
    /// The certificates to trust for the webhook, as PEM [default: the system's]
    #[arg(long, env = "UPKEEP_WEBHOOK_CA_FILE")]
    pub webhook_ca_file: Option<PathBuf>,
    /// How long trouble must stay away before its return is news again
    #[arg(long, env = "UPKEEP_WEBHOOK_QUIET", default_value = "10m", value_parser = quiet_period)]
    pub webhook_quiet: Span,
    #[command(flatten)]
    #[serde(flatten)]
    pub common: CommonArgs,
}

/// Any shorter, and an episode could end between two looks at a brake that is still on.
fn quiet_period(text: &str) -> Result<Span, String> {
    const SHORTEST: Span = Span::secs(10);
    let span = text.parse()?;
    if span < SHORTEST { Err(format!("must be at least {SHORTEST}")) } else { Ok(span) }
}

impl Args {
    pub(crate) fn url_for_agents(&self, listening: SocketAddr) -> anyhow::Result<String> {
        match &self.internal_url {
            Some(url) => Ok(url.as_str().trim_end_matches('/').into()),
            None if listening.ip().is_unspecified() => {
                anyhow::bail!("internal_url is needed, as agents cannot connect to {listening}")
            }
            None if self.tls_cert.is_some() => Ok(format!("https://{listening}")),
            None => Ok(format!("http://{listening}")),
        }
    }

    pub(crate) fn quota(&self) -> Share {
        let (apps, routes) = (self.quota_apps.into(), self.quota_routes.into());
        Share { apps, routes, megabytes: self.quota_memory.0.into(), unlimited: 0 }
    }

    pub(crate) fn key(&self) -> anyhow::Result<Key> {
        let setting = self.secret_key.reveal().trim();
        anyhow::ensure!(
            setting.len() >= 32,
            "secret_key is too short: `openssl rand -hex 32` makes one"
        );
        Ok(Key::derive(setting))
    }

    pub(crate) fn tls(&self) -> anyhow::Result<Option<tokio_rustls::TlsAcceptor>> {
        match (&self.tls_cert, &self.tls_key) {
            (Some(certificate), Some(key)) => crate::tls::acceptor(certificate, key).map(Some),
            (None, None) => Ok(None),
            _ => anyhow::bail!("tls_cert and tls_key go together"),
        }
    }
}
