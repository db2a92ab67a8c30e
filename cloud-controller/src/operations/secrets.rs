//! An app's secrets. Each change makes a new set, which the next release names.

use bytes::Bytes;
use serde_json::Value;
use upkeep_api::{self as api, MAX_SECRET_BYTES};
use upkeep_controller_core::edit::Edit;
use upkeep_model::{
    AppSpec, Sealed, SealedSecrets, Secrets, SecretsId,
    spec::{AppName, BindingName, VariableName},
};
use upkeep_sealing::{Key, Unopenable};
use upkeep_store::{AppEdit, Store};

use super::{Caller, Operations, User, views::summary};
use crate::error::{Error, Result};

/// As sealed. Linux gives a program 128 KiB for one variable, and usually 2 MiB for all.
const MAX_BINDINGS_BYTES: usize = 160 * 1024;
const MAX_APP_BYTES: usize = 1024 * 1024;

pub enum SecretChange {
    Set(VariableName, Bytes),
    Unset(VariableName),
    Bind(BindingName),
    /// Take a binding's new credentials, if the app still has it.
    Refresh(BindingName),
    Unbind(BindingName),
}

/// Two keys in one database would leave no controller that can start every app.
pub async fn check_key(store: &Store, key: &Key) -> Result<()> {
    if store.has_other_key_than(key.id()).await? { Err(Error::WrongKey) } else { Ok(()) }
}

pub fn place_of_binding(name: &BindingName) -> String {
    format!("binding {name}")
}

pub fn text_of(value: &[u8]) -> Result<&str> {
    match str::from_utf8(value) {
        _ if value.len() > MAX_SECRET_BYTES => {
            Err(Error::TooLarge(format!("a secret may have {} KiB", MAX_SECRET_BYTES >> 10)))
        }
        Ok(text) if !text.contains('\0') => Ok(text),
        _ => Err(Error::BadRequest(
            "a secret must be UTF-8 text with no NUL byte; encode anything else, as base 64 say"
                .into(),
        )),
    }
}

impl User {
    pub async fn secrets(&self, name: &AppName) -> Result<api::AppSecrets> {
        let app = self.find(name).await?;
        let set = self.operations.store.secrets_of(&app.id).await?;
        Ok(api::AppSecrets {
            secrets: set.variables.into_keys().collect(),
            bindings: set.bindings.into_keys().collect(),
            pending: app.release.is_some_and(|(_, release)| release.secrets != app.secrets),
        })
    }

    /// With `later`, the change waits for the app's next release.
    pub async fn change_secrets(
        &self,
        name: &AppName,
        change: SecretChange,
        later: bool,
    ) -> Result<api::App> {
        let Operations { store, key, .. } = &*self.operations;
        if let SecretChange::Set(..) = change {
            check_key(store, key).await?;
        }
        let mut locked = self.lock(name, None).await?;
        let before = locked.secrets().await?;
        let mut set = before.clone();
        if matches!(&change, SecretChange::Refresh(it) if !set.bindings.contains_key(it)) {
            return Ok(summary(&locked.app, None));
        }
        let done = self.amend_secrets(&mut locked, &mut set, change).await?;
        let app = &locked.app;
        let is_in_force = app.release.iter().all(|(_, release)| release.secrets == app.secrets);
        if set == before && is_in_force {
            return Ok(summary(app, None));
        }
        check_size(name, &set)?;
        let id = set.values().next().map(|_| SecretsId::random(&mut rand::rng()));
        if let Some(id) = &id {
            locked.add_secrets(id, &set).await?;
        }
        // With a lost key they can still be removed, but no instance could start with the rest.
        let edit = Edit::Secrets { id, done, rolls: !later && self.operations.open(&set).is_ok() };
        Ok(summary(&self.operations.commit(locked, edit, &self.signature()).await?, None))
    }

    /// Changes only `set`, and says what was done.
    pub(super) async fn amend_secrets(
        &self,
        locked: &mut AppEdit,
        set: &mut SealedSecrets,
        change: SecretChange,
    ) -> Result<String> {
        let (key, name) = (&self.operations.key, locked.app.name.clone());
        Ok(match change {
            SecretChange::Set(variable, value) => {
                let (place, value) = (variable.as_str(), text_of(&value)?);
                let old = set.variables.get(&variable).map(|it| key.open::<String>(place, it));
                if old != Some(Ok(value.into())) {
                    set.variables.insert(variable.clone(), key.seal(place, &value));
                }
                format!("secret {variable} set")
            }
            SecretChange::Unset(variable) => {
                if set.variables.remove(&variable).is_none() {
                    return Err(Error::NoSuchSecret(format!("{name} has no secret {variable}")));
                }
                format!("secret {variable} unset")
            }
            SecretChange::Bind(binding) | SecretChange::Refresh(binding) => {
                let sealed = locked.binding(&binding, self.admin).await?;
                let sealed = sealed.ok_or_else(|| Error::NoSuchBinding(binding.clone()))?;
                match set.bindings.insert(binding.clone(), sealed) {
                    Some(_) => format!("binding {binding} changed"),
                    None => format!("bound to {binding}"),
                }
            }
            SecretChange::Unbind(binding) => {
                if set.bindings.remove(&binding).is_none() {
                    return Err(Error::NoSuchSecret(format!("{name} is not bound to {binding}")));
                }
                format!("unbound from {binding}")
            }
        })
    }
}

pub(super) fn check_size(app: &AppName, set: &SealedSecrets) -> Result<()> {
    let size = |sealed: &Sealed| sealed.data.len();
    if set.bindings.values().map(size).sum::<usize>() > MAX_BINDINGS_BYTES {
        Err(Error::TooLarge(format!(
            "the bindings of {app} would not fit VCAP_SERVICES, of 120 KiB"
        )))
    } else if set.values().map(size).sum::<usize>() > MAX_APP_BYTES {
        Err(Error::TooLarge(format!("the secrets of {app} would be over 768 KiB in all")))
    } else {
        Ok(())
    }
}

impl Caller {
    pub async fn secret_set(&self, id: &SecretsId) -> Result<Sealed> {
        if self.user.is_some() {
            return Err(Error::AgentsOnly);
        }
        let Operations { store, args, .. } = &*self.operations;
        let gone = || Error::NoSuchSecret("they have been replaced, or the app deleted".into());
        let secrets = self.operations.open(&store.secrets(id).await?.ok_or_else(gone)?)?;
        Ok(Key::derive(args.agent_token.reveal()).seal(id.as_str(), &secrets))
    }
}

impl Operations {
    pub(super) fn open(&self, set: &SealedSecrets) -> Result<Secrets> {
        let explain = |place: &str, why| match why {
            Unopenable::OtherKey => Error::WrongKey,
            Unopenable::Damaged => {
                Error::Refused(format!("the stored {place} is damaged: set it again"))
            }
        };
        let mut secrets = Secrets::default();
        for (name, sealed) in &set.variables {
            let value =
                self.key.open(name.as_str(), sealed).map_err(|why| explain(name.as_str(), why))?;
            secrets.variables.insert(name.clone(), value);
        }
        for (name, sealed) in &set.bindings {
            let place = place_of_binding(name);
            let entry: Value = self.key.open(&place, sealed).map_err(|why| explain(&place, why))?;
            let label = entry["label"].as_str().unwrap_or_default().to_owned();
            secrets.services.entry(label).or_default().push(entry);
        }
        Ok(secrets)
    }

    /// Refuses a push whose instances would lack a secret.
    pub(super) fn require_secrets(
        &self,
        app: &AppName,
        set: &SealedSecrets,
        spec: &AppSpec,
        flags: &str,
    ) -> Result<()> {
        let secrets = self.open(set)?;
        let missing =
            spec.secrets.iter().flatten().filter(|it| !secrets.variables.contains_key(it));
        let missing: Vec<_> = missing.cloned().collect();
        if missing.is_empty() {
            Ok(())
        } else {
            Err(Error::BadRequest(api::missing_secrets(app, &missing, flags)))
        }
    }
}
