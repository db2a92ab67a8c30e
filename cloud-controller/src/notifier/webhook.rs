//! One request to the receiver. Its URL is a secret, so no error may quote it, or quote an answer,
//! which often has the path in it.

use std::time::{Duration, SystemTime};

use anyhow::{Context, ensure};
use reqwest::{Client, header::CONTENT_TYPE, redirect};
use ring::hmac;
use url::Url;

use crate::Args;

pub const TIMEOUT: Duration = Duration::from_secs(10);

pub struct Webhook {
    client: Client,
    url: Url,
    key: Option<hmac::Key>,
}

impl Webhook {
    pub fn of(args: &Args) -> anyhow::Result<Option<Webhook>> {
        let Some(url) = &args.webhook_url else { return Ok(None) };
        let url = Url::parse(url.reveal()).context("webhook_url is not a URL")?;
        ensure!(
            ["http", "https"].contains(&url.scheme()),
            "webhook_url must begin with https:// or http://"
        );
        let client = Client::builder()
            .redirect(redirect::Policy::none())
            .timeout(TIMEOUT)
            .user_agent(concat!("upkeep/", env!("CARGO_PKG_VERSION")));
        let client = if url.scheme() == "https" {
            upkeep_daemon::trusting(client, args.webhook_ca_file.as_deref())
                .context("webhook_ca_file cannot be used")?
        } else {
            // A proxy would see the URL.
            client.no_proxy().tls_certs_only([])
        };
        let key = args.webhook_secret.as_ref();
        let key = key.map(|key| hmac::Key::new(hmac::HMAC_SHA256, key.reveal().as_bytes()));
        Ok(Some(Webhook { client: client.build()?, url, key }))
    }

    /// Only the answer's status is read.
    pub async fn post(&self, body: &str) -> Result<(), String> {
        let mut request =
            self.client.post(self.url.clone()).header(CONTENT_TYPE, "application/json");
        if let Some(key) = &self.key {
            // The receiver compares it with its own wall clock, which ours for timers drifts from.
            let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
            let signature = hex::encode(hmac::sign(key, format!("{now}.{body}").as_bytes()));
            request = request
                .header("Upkeep-Timestamp", now)
                .header("Upkeep-Signature", format!("sha256={signature}"));
        }
        let answer = request.body(body.to_owned()).send().await;
        match answer.map_err(|error| self.cause_of(error))?.status() {
            status if status.is_success() => Ok(()),
            status if status.is_redirection() => {
                Err(format!("the receiver answered {status}, and redirects are not followed"))
            }
            status => Err(format!("the receiver answered {status}")),
        }
    }

    fn cause_of(&self, error: reqwest::Error) -> String {
        if error.is_timeout() {
            return format!("the receiver did not answer within {}s", TIMEOUT.as_secs());
        }
        let cause = anyhow::Error::from(error.without_url()).root_cause().to_string();
        // A complaint about a certificate names the host.
        let cause = cause.replace(self.url.host_str().unwrap_or("HOST"), "HOST");
        format!("cannot reach the receiver: {}", upkeep_model::excerpt(&cause))
    }
}
