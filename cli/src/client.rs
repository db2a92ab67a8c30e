//! The API, as the commands call it.

use std::{fmt, path::Path, time::Duration};

use anyhow::{Context, anyhow};
use reqwest::{Method, RequestBuilder, Response, StatusCode, Url};
use serde::{Serialize, de::DeserializeOwned};
use upkeep_api::{App, AppDetail, AppQuery, EventQuery, PREFIX, Problem, Progress};
use upkeep_daemon::progress;
use upkeep_model::{AgentId, spec::AppName};

use crate::login::Login;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const USUAL_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Client {
    http: reqwest::Client,
    url: String,
    token: String,
}

pub struct Call<'a> {
    client: &'a Client,
    request: RequestBuilder,
    timeout: Option<Duration>,
}

/// The API's own answer, as opposed to a failure to reach it.
#[derive(Debug)]
pub struct Refused {
    pub status: StatusCode,
    problem: Problem,
}

impl std::error::Error for Refused {}

impl fmt::Display for Refused {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.status == StatusCode::UNAUTHORIZED {
            return f.write_str(
                "the cluster refused the token: check UPKEEP_TOKEN, or `upkeep login` again",
            );
        }
        f.write_str(&self.problem.error)?;
        self.problem.output.iter().try_for_each(|line| write!(f, "\n  {line}"))
    }
}

pub fn status_of(error: &anyhow::Error) -> Option<StatusCode> {
    error.downcast_ref::<Refused>().map(|refused| refused.status)
}

/// Whether the same call may work in a moment.
pub fn is_passing(error: &anyhow::Error) -> bool {
    status_of(error).is_none_or(|status| status.is_server_error())
}

pub fn agent_path(agent: &AgentId) -> String {
    let id =
        percent_encoding::utf8_percent_encode(agent.as_str(), percent_encoding::NON_ALPHANUMERIC);
    format!("/agents/{id}")
}

impl Client {
    pub fn current() -> anyhow::Result<Client> {
        Login::current()?.client()
    }

    pub fn new(url: &str, token: &str, ca_file: Option<&Path>) -> anyhow::Result<Client> {
        let parsed = Url::parse(url).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let parsed = parsed
            .with_context(|| format!("{url:?} is not an address such as http://127.0.0.1:9022"))?;
        let mut http = reqwest::Client::builder().connect_timeout(CONNECT_TIMEOUT);
        if parsed.scheme() == "http" {
            // A proxy would see the token, and loading certificates takes longer than most commands.
            http = http.no_proxy().tls_certs_only([]);
        } else {
            http = upkeep_daemon::trusting(http, ca_file)?;
        }
        Ok(Client {
            http: http.build()?,
            url: url.trim_end_matches('/').into(),
            token: token.into(),
        })
    }

    async fn body_of<T: DeserializeOwned>(&self, response: Response) -> anyhow::Result<T> {
        let status = response.status();
        let body = response.bytes().await.map_err(|error| self.unreachable(error))?;
        let not_ours = |_| anyhow!("{} answered {status}, and not as upkeep's API does", self.url);
        serde_json::from_slice(&body).map_err(not_ours)
    }

    fn unreachable(&self, error: reqwest::Error) -> anyhow::Error {
        let cause = anyhow::Error::from(error).root_cause().to_string();
        let hint = match &*cause {
            cause if cause.contains("UnknownIssuer") || cause.contains("BadSignature") => {
                "; give its CA's certificate in UPKEEP_CA_FILE, or to `upkeep login --ca-file`"
            }
            cause if cause.contains("invalid HTTP version") => {
                "; if it uses TLS, the address starts with https://"
            }
            _ => "",
        };
        anyhow!("cannot reach the cluster at {}: {cause}{hint}", self.url)
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn call(&self, method: Method, path: impl fmt::Display) -> Call<'_> {
        let request = self
            .http
            .request(method, format!("{}{PREFIX}{path}", self.url))
            .bearer_auth(&self.token);
        Call { client: self, request, timeout: Some(USUAL_TIMEOUT) }
    }

    pub fn get(&self, path: impl fmt::Display) -> Call<'_> {
        self.call(Method::GET, path)
    }

    pub fn post(&self, path: impl fmt::Display) -> Call<'_> {
        self.call(Method::POST, path)
    }

    /// In whole pages, the oldest first.
    pub async fn apps_up_to(&self, enough: usize) -> anyhow::Result<Vec<App>> {
        let mut apps = Vec::<App>::new();
        loop {
            let query = AppQuery { after: apps.last().and_then(|app| app.id.row()), limit: None };
            let page: Vec<App> = self.get("/apps").query(&query).send().await?;
            let is_last = page.len() < AppQuery::MAX_LIMIT as usize;
            apps.extend(page);
            if is_last || apps.len() >= enough {
                return Ok(apps);
            }
        }
    }

    pub async fn app(&self, name: &AppName) -> anyhow::Result<AppDetail> {
        self.get(format_args!("/apps/{name}")).send().await
    }

    pub async fn releases(&self, name: &AppName) -> anyhow::Result<Vec<upkeep_api::Release>> {
        self.get(format_args!("/apps/{name}/releases")).send().await
    }

    pub async fn secrets(&self, name: &AppName) -> anyhow::Result<upkeep_api::AppSecrets> {
        self.get(format_args!("/apps/{name}/secrets")).send().await
    }

    /// Whatever happens from now on has a higher id.
    pub async fn last_event_id(&self) -> anyhow::Result<i64> {
        let last: Vec<upkeep_api::Event> =
            self.get("/events").query(&EventQuery { after: None, limit: Some(1) }).send().await?;
        Ok(last.first().map_or(0, |event| event.id))
    }
}

impl Call<'_> {
    pub fn query(self, query: &impl Serialize) -> Self {
        Call { request: self.request.query(query), ..self }
    }

    pub fn json(self, body: &impl Serialize) -> Self {
        Call { request: self.request.json(body), ..self }
    }

    pub fn body(self, body: reqwest::Body, size: u64) -> Self {
        Call {
            request: self.request.header(reqwest::header::CONTENT_LENGTH, size).body(body),
            ..self
        }
    }

    pub fn if_at(self, generation: u64) -> Self {
        Call { request: self.request.header(reqwest::header::IF_MATCH, generation), ..self }
    }

    /// For an upload or a build.
    pub fn taking_its_time(self) -> Self {
        Call { timeout: None, ..self }
    }

    pub async fn send<T: DeserializeOwned>(self) -> anyhow::Result<T> {
        let client = self.client;
        client.body_of(self.accepted().await?).await
    }

    /// For an answer that comes as lines of [`Progress`]. `show` gets those before the last.
    pub async fn follow<T: DeserializeOwned>(
        self,
        mut show: impl FnMut(Progress<T>) -> std::io::Result<()>,
    ) -> anyhow::Result<T> {
        let url = &self.client.url;
        let mut reader = progress::Reader::new(self.taking_its_time().accepted().await?);
        loop {
            match reader.next().await.with_context(|| format!("the answer from {url} broke off"))? {
                Progress::Done(result) => return Ok(result),
                Progress::Failed(problem) => return Err(anyhow!(problem.error)),
                other => show(other)?,
            }
        }
    }

    async fn accepted(self) -> anyhow::Result<Response> {
        let request = self.timeout.into_iter().fold(self.request, RequestBuilder::timeout);
        let response = request.send().await.map_err(|error| self.client.unreachable(error))?;
        match response.status() {
            status if status.is_success() => Ok(response),
            status => Err(Refused { status, problem: self.client.body_of(response).await? }.into()),
        }
    }
}

/// For a command that follows: waits out a controller that is away, and says so once.
pub async fn patiently<T, F: Future<Output = anyhow::Result<T>>>(
    call: impl Fn() -> F,
) -> anyhow::Result<T> {
    let mut told = false;
    loop {
        match call().await {
            Err(error) if is_passing(&error) => {
                if !std::mem::replace(&mut told, true) {
                    crate::output::note(format_args!("{error:#}; trying again"));
                }
                tokio::time::sleep(Duration::from_millis(500)).await;
            }
            result => return result,
        }
    }
}
