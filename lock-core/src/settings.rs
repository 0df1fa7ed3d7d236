//! A client's settings, their defaults and their limits.

use std::error::Error;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;

use crate::LockError;

/// The shortest lease.
pub const MIN_LEASE: Duration = Duration::from_millis(10);

/// The longest lease, and the longest `min_hold`.
pub const MAX_LEASE: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// Below this, a renewal could not be retried in time.
const MIN_WATCHDOG_TIMEOUT: Duration = Duration::from_millis(100);

/// A login for Redis or Sentinel. `Debug` hides the password.
#[derive(Clone, PartialEq, Eq)]
pub struct Credentials {
    pub(crate) username: Option<String>,
    pub(crate) password: String,
}

impl Credentials {
    /// The login of an ACL user.
    pub fn new(username: impl Into<String>, password: impl Into<String>) -> Self {
        let username = Some(username.into()).filter(|name| !name.is_empty());
        Self {
            username,
            password: password.into(),
        }
    }

    /// The password of the default user (`requirepass`).
    pub fn password(password: impl Into<String>) -> Self {
        Self::new("", password)
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials")
            .field("username", &self.username)
            .finish_non_exhaustive()
    }
}

pub(crate) type BoxError = Box<dyn Error + Send + Sync>;
pub(crate) type CredentialSource =
    Arc<dyn Fn() -> BoxFuture<'static, Result<Credentials, BoxError>> + Send + Sync>;

#[derive(Clone)]
pub(crate) struct Settings {
    pub prefix: String,
    pub watchdog_timeout: Duration,
    pub connect_timeout: Duration,
    pub response_timeout: Duration,
    pub warn_after: Duration,
    pub max_hold: Option<Duration>,
    pub replicas: Option<u32>,
    pub credentials: Option<CredentialSource>,
    pub sentinel_credentials: Option<Credentials>,
    #[cfg(feature = "tls")]
    pub certificates: redis::TlsCertificates,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            prefix: String::new(),
            watchdog_timeout: Duration::from_secs(30),
            connect_timeout: Duration::from_secs(5),
            response_timeout: Duration::from_secs(2),
            warn_after: Duration::from_secs(60),
            max_hold: None,
            replicas: None,
            credentials: None,
            sentinel_credentials: None,
            #[cfg(feature = "tls")]
            certificates: redis::TlsCertificates {
                client_tls: None,
                root_cert: None,
            },
        }
    }
}

impl Settings {
    pub fn validate(&self) -> Result<(), LockError> {
        let tick = Duration::from_millis(1);
        check_range(
            "watchdog_timeout",
            self.watchdog_timeout,
            MIN_WATCHDOG_TIMEOUT,
        )
        .and(check_range("connect_timeout", self.connect_timeout, tick))
        .and(check_range("response_timeout", self.response_timeout, tick))
        .and(check_range(
            "max_hold",
            self.max_hold.unwrap_or(MAX_LEASE),
            MIN_LEASE,
        ))
        .map_err(LockError::config)
    }

    pub fn renewal_interval(&self) -> Duration {
        self.watchdog_timeout / 3
    }

    /// Short enough that a silent connection is replaced several times within one lease.
    pub fn renewal_timeout(&self) -> Duration {
        (self.watchdog_timeout / 6)
            .max(Duration::from_millis(500))
            .min(self.response_timeout)
    }
}

/// Says what is wrong if `value` is under `least` or over [`MAX_LEASE`].
pub(crate) fn check_range(name: &str, value: Duration, least: Duration) -> Result<(), String> {
    if (least..=MAX_LEASE).contains(&value) {
        Ok(())
    } else {
        Err(format!(
            "`{name}` is {value:?}; it must be from {least:?} to 365 days"
        ))
    }
}
