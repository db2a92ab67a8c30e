//! A headless Chromium, driven through WebDriver.

use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::*;

pub const TAB: char = '\u{e004}';
pub const ENTER: char = '\u{e007}';

pub struct Browser {
    driver: Running,
    client: reqwest::Client,
    session: String,
    _home: TempDir,
}

impl Browser {
    pub async fn start() -> Browser {
        let home = open_temp_dir();
        let mut command = Command::new("chromedriver");
        command.arg("--port=0").env("HOME", home.path()).env("TMPDIR", home.path());
        let driver = Running::spawn(&mut command, &home.path().join("driver.log"));
        let port = eventually("chromedriver's port", async || {
            let output = driver.output();
            let rest = output.split_once("successfully on port ").map(|(_, rest)| rest);
            rest.and_then(|rest| rest.split_once('.')?.0.parse::<u16>().ok()).ok_or(output.clone())
        });
        let session = format!("http://127.0.0.1:{}/session", port.await);
        let mut browser = Browser { driver, client: http(), session, _home: home };
        let flags = [
            "--headless",
            // Its sandbox refuses root, and it opens only our own pages.
            "--no-sandbox",
            "--disable-gpu",
            "--disable-dev-shm-usage",
            "--remote-debugging-pipe",
            "--window-size=1280,700",
            // It can reach nothing but loopback.
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
            "--no-proxy-server",
            "--disable-background-networking",
            "--disable-component-update",
        ];
        let path = std::env::var_os("PATH").unwrap();
        let binary =
            std::env::split_paths(&path).map(|it| it.join("chromium")).find(|it| it.exists());
        let binary = binary.expect("chromium is not on PATH; scripts/test installs it");
        let wishes = json!({"capabilities": {"alwaysMatch": {
            "goog:chromeOptions": {"binary": binary, "args": flags},
            "goog:loggingPrefs": {"browser": "SEVERE"},
            "unhandledPromptBehavior": "ignore",
        }}});
        let id = browser.order("", wishes).await["sessionId"].take();
        browser.session += &format!("/{}", id.as_str().unwrap());
        browser
    }

    async fn try_order(&self, path: &str, body: Value) -> Result<Value, Value> {
        let response = self.client.post(format!("{}{path}", self.session)).json(&body).send().await;
        let response = response.unwrap();
        let is_done = response.status().is_success();
        let value = response.json::<Value>().await.unwrap()["value"].take();
        if is_done { Ok(value) } else { Err(value["message"].clone()) }
    }

    async fn order(&self, path: &str, body: Value) -> Value {
        self.try_order(path, body).await.unwrap()
    }

    pub async fn open(&self, url: &str) {
        self.order("/url", json!({"url": url})).await;
    }

    async fn try_eval(&self, expression: &str) -> Result<Value, Value> {
        let script = format!("const $ = (it) => document.querySelector(it); return ({expression})");
        self.try_order("/execute/sync", json!({"script": script, "args": []})).await
    }

    /// JavaScript, in which `$` finds an element.
    pub async fn eval(&self, expression: &str) -> Value {
        self.try_eval(expression).await.unwrap()
    }

    /// Waits until the element's text has all of `parts`.
    pub async fn shows(&self, selector: &str, parts: &[&str]) -> String {
        eventually(&format!("{parts:?} in {selector}"), async || {
            let text = self.try_eval(&format!("$({selector:?}).textContent")).await?;
            let found = text.as_str().filter(|text| parts.iter().all(|part| text.contains(part)));
            found.map(String::from).ok_or(text.clone())
        })
        .await
    }

    pub async fn press(&self, keys: &str) {
        let strokes = keys.chars().flat_map(|key| {
            ["keyDown", "keyUp"].map(|stroke| json!({"type": stroke, "value": key}))
        });
        let keyboard = json!({"type": "key", "id": "keys", "actions": Vec::from_iter(strokes)});
        self.order("/actions", json!({"actions": [keyboard]})).await;
    }

    /// Presses Tab until the element has the focus.
    pub async fn tab_to(&self, selector: &str) {
        let has_focus = format!("document.activeElement.matches({selector:?})");
        eventually(&format!("the focus on {selector}"), async || {
            if self.eval(&has_focus).await == true {
                return Ok(());
            }
            self.press(&TAB.to_string()).await;
            Err("it is elsewhere")
        })
        .await;
    }

    pub async fn activate(&self, selector: &str) {
        self.tab_to(selector).await;
        self.press(&ENTER.to_string()).await;
    }

    /// Answers the question that the page asks.
    pub async fn answer(&self, yes: bool) {
        let path = if yes { "/alert/accept" } else { "/alert/dismiss" };
        eventually("a question", async || self.try_order(path, json!({})).await).await;
    }

    /// What its console has shown as errors since the last call.
    pub async fn errors(&self) -> Value {
        self.order("/se/log", json!({"type": "browser"})).await
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        tree(self.driver.pid()).into_iter().for_each(|pid| signal(pid, Signal::KILL));
    }
}
