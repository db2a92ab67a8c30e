//! Hashing is slow and takes 19 MiB on purpose, so few run at once, and none on the async thread.

use std::time::Duration;

use argon2::{
    Argon2,
    password_hash::{PasswordHasher, PasswordVerifier, phc::PasswordHash},
};
use tokio::{sync::Semaphore, time::timeout};

use crate::{
    error::{Error, Result},
    offload::offload,
};

static TURNS: Semaphore = Semaphore::const_new(2);
const LONGEST_WAIT: Duration = Duration::from_secs(10);

pub async fn hash(password: String) -> Result<String> {
    if !(8..=1024).contains(&password.len()) {
        return Err(Error::BadRequest("password: it must have 8 to 1,024 bytes".into()));
    }
    let hashed = in_turn(move || Argon2::default().hash_password(password.as_bytes())).await?;
    hashed.map(|hash| hash.to_string()).map_err(|error| Error::Unavailable(error.to_string()))
}

/// It takes as long with no hash, so the time does not tell whether a user exists.
pub async fn matches(password: String, hash: Option<&str>) -> Result<bool> {
    let hash = hash.and_then(|hash| PasswordHash::new(hash).ok());
    in_turn(move || match hash {
        Some(hash) => Argon2::default().verify_password(password.as_bytes(), &hash).is_ok(),
        None => {
            let _ = std::hint::black_box(Argon2::default().hash_password(password.as_bytes()));
            false
        }
    })
    .await
}

async fn in_turn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    let turn = timeout(LONGEST_WAIT, TURNS.acquire()).await;
    let turn = turn.map_err(|_| Error::Unavailable("too many logins at once: try again".into()))?;
    offload(move || {
        // Held here, because the work goes on if the client leaves.
        let _turn = turn;
        Ok(work())
    })
    .await
}
