//! Users, their passwords and their logins.

use upkeep_api::{Account, NewAccount};
use upkeep_controller_core::edit::Edit;
use upkeep_store::{OPERATOR, StoredUser};

use super::{Admin, Operations, User, changed, tokens::new_secret};
use crate::{
    error::{Error, Result},
    passwords,
};

impl Operations {
    /// Gives a token that expires.
    pub async fn log_in(&self, name: &str, password: String) -> Result<String> {
        let (user, secret) = (self.user_named(name).await?, new_secret());
        let hash = user.as_ref().and_then(|user| user.password_hash.as_deref());
        if passwords::matches(password, hash).await?
            && let Some(user) = user
            && self.store.add_login(&user, &secret, self.args.login_lifetime).await?
        {
            return Ok(secret);
        }
        Err(Error::WrongLogin)
    }

    /// For anyone, if the settings allow that. It never makes an admin.
    pub async fn register(&self, email: String, password: String) -> Result<Account> {
        if !self.args.open_registration {
            return Err(Error::RegistrationClosed);
        }
        self.add_user(NewAccount { email, password, admin: false }, "registration").await
    }

    async fn add_user(&self, new: NewAccount, by: &str) -> Result<Account> {
        let (name, admin) = (new.email.to_ascii_lowercase(), new.admin);
        if !is_email(&name) {
            return Err(Error::BadRequest(format!("email: {name:.80?} is not an address")));
        }
        let password_hash = Some(passwords::hash(new.password).await?);
        let event = changed(by, format!("{} {name} added", if admin { "admin" } else { "user" }));
        let user = StoredUser { name, admin, password_hash };
        match self.store.add_user(&user, &event).await? {
            true => Ok(account(user)),
            false => Err(Error::UserExists(user.name)),
        }
    }

    async fn user_named(&self, name: &str) -> Result<Option<StoredUser>> {
        if name != OPERATOR && !is_email(name) {
            return Ok(None);
        }
        Ok(self.store.user(&name.to_ascii_lowercase()).await?)
    }
}

impl User {
    /// Their own, or anyone's for an admin.
    pub async fn account(&self, name: &str) -> Result<Account> {
        let user = self.operations.user_named(name).await?.filter(|it| self.may_see(&it.name));
        user.map(account).ok_or_else(|| Error::NoSuchUser(name.into()))
    }

    pub async fn set_password(&self, password: String) -> Result<()> {
        let event = self.event(format!("password of {} changed", self.name));
        let hash = passwords::hash(password).await?;
        Ok(self.operations.store.set_password(&self.name, &hash, &event).await?)
    }
}

impl Admin {
    pub async fn users(&self) -> Result<Vec<Account>> {
        Ok(self.operations.store.users().await?.into_iter().map(account).collect())
    }

    /// Each app's owner, name and state.
    pub async fn ownerships(&self) -> Result<Vec<(String, String, String)>> {
        Ok(self.operations.store.ownerships().await?)
    }

    pub async fn add_user(&self, new: NewAccount) -> Result<Account> {
        self.operations.add_user(new, &self.signature()).await
    }

    /// With their apps, bindings and tokens. If this breaks off, asking again finishes it.
    pub async fn delete_user(&self, name: &str) -> Result<()> {
        let Account { name, .. } = self.account(name).await?;
        if name == OPERATOR || name == self.name {
            return Err(Error::Refused("neither the operator nor you can be deleted".into()));
        }
        let event = self.event(format!("user {name} deleted"));
        loop {
            let apps = self.operations.store.delete_user(&name, &event).await?;
            if apps.is_empty() {
                return Ok(());
            }
            for app in apps {
                // The name may have gone to someone else's app meanwhile.
                let locked = self.operations.store.edit_app(&app).await?;
                if let Some(locked) = locked.filter(|it| *it.app.owner == name) {
                    self.operations.commit(locked, Edit::Delete, &self.signature()).await?;
                }
            }
        }
    }

    /// That user, with their rights and no more. Events name both.
    pub async fn acting_for(self, name: &str) -> Result<User> {
        let Account { name, admin } = self.account(name).await?;
        let through = Some(format!("by {}", self.signature()));
        Ok(User { name, admin, through, ..self.0 })
    }
}

fn account(user: StoredUser) -> Account {
    Account { name: user.name, admin: user.admin }
}

/// No mail is ever sent. This keeps a name safe in a path, a log and a terminal.
fn is_email(text: &str) -> bool {
    let is_plain = |part: &str| {
        !part.is_empty() && part.bytes().all(|b| b.is_ascii_alphanumeric() || b"._+-'".contains(&b))
    };
    text.len() <= 254 && text.split_once('@').is_some_and(|(who, at)| is_plain(who) && is_plain(at))
}
