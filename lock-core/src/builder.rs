//! Building a client.

use std::error::Error;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::holds::Engine;
use crate::settings::Settings;
use crate::store::Store;
use crate::store::redis::StoreUrl;
use crate::{Credentials, LockClient, LockError};

/// Sets up a [`LockClient`]. A bad URL or setting is reported when it connects.
#[derive(Clone)]
#[must_use = "a builder does nothing until it connects"]
pub struct ClientBuilder {
    url: String,
    settings: Settings,
}

impl ClientBuilder {
    pub(crate) fn new(url: &str) -> Self {
        Self {
            url: url.to_owned(),
            settings: Settings::default(),
        }
    }

    /// Goes before every name, and before the library's own keys. Empty by default.
    pub fn prefix(mut self, prefix: impl Into<String>) -> Self {
        self.settings.prefix = prefix.into();
        self
    }

    /// The TTL of a lock without a fixed lease, renewed every third of it. This is how long a dead
    /// holder keeps its lock. 30 s by default; at least 100 ms.
    pub fn watchdog_timeout(mut self, timeout: Duration) -> Self {
        self.settings.watchdog_timeout = timeout;
        self
    }

    /// How long [`connect`](Self::connect) waits. 5 s by default.
    pub fn connect_timeout(mut self, timeout: Duration) -> Self {
        self.settings.connect_timeout = timeout;
        self
    }

    /// How long one operation waits for Redis, reconnecting included. 2 s by default.
    pub fn response_timeout(mut self, timeout: Duration) -> Self {
        self.settings.response_timeout = timeout;
        self
    }

    /// A hold older than this logs a warning with its call site. 60 s by default.
    pub fn warn_after(mut self, age: Duration) -> Self {
        self.settings.warn_after = age;
        self
    }

    /// A hold older than this ends as lost, and is no longer renewed. By default there is no limit.
    pub fn max_hold(mut self, age: Duration) -> Self {
        self.settings.max_hold = Some(age);
        self
    }

    /// A grant or a renewal counts only once this many replicas have acknowledged it; 0 turns that
    /// off. By default one must, wherever the primary has any.
    pub fn replicas(mut self, replicas: u32) -> Self {
        self.settings.replicas = Some(replicas);
        self
    }

    /// Asks `source` for the login of each new connection, in place of the URL's. This is for
    /// passwords and tokens that rotate. It may be called on the client's own thread.
    pub fn credentials<F>(mut self, source: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Credentials, Box<dyn Error + Send + Sync>>> + Send + 'static,
    {
        self.settings.credentials = Some(Arc::new(move || Box::pin(source())));
        self
    }

    /// The login for the sentinels. The URL's user and password are for the servers behind them.
    pub fn sentinel_credentials(mut self, credentials: Credentials) -> Self {
        self.settings.sentinel_credentials = Some(credentials);
        self
    }

    /// Trusts these PEM certificates in place of the system's.
    #[cfg(feature = "tls")]
    pub fn root_certificates(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.settings.certificates.root_cert = Some(pem.into());
        self
    }

    /// Presents this PEM certificate chain and key to servers that ask for one.
    #[cfg(feature = "tls")]
    pub fn client_certificate(
        mut self,
        chain: impl Into<Vec<u8>>,
        key: impl Into<Vec<u8>>,
    ) -> Self {
        let identity = redis::ClientTlsConfig {
            client_cert: chain.into(),
            client_key: key.into(),
        };
        self.settings.certificates.client_tls = Some(identity);
        self
    }

    /// Connects, within the connect timeout.
    ///
    /// # Errors
    ///
    /// [`LockError::Config`] for a bad URL, setting or login, and [`LockError::Unavailable`] if the
    /// server can't be reached.
    ///
    /// # Cancellation
    ///
    /// Dropping the future closes whatever was opened.
    pub async fn connect(self) -> Result<LockClient, LockError> {
        let client = self.build()?;
        let engine = client.engine();
        if let Store::Redis(store) = &engine.store {
            let connected = engine
                .background
                .handle()
                .spawn(Arc::clone(store).connect())
                .await;
            let connected =
                connected.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
            connected.map_err(|fault| fault.to_error(None))?;
        }
        Ok(client)
    }

    /// Checks only the URL and the settings, and connects in the background, so that a service can
    /// start while Redis is down. Until then, locking fails as in any outage.
    ///
    /// # Errors
    ///
    /// [`LockError::Config`] for a bad URL or setting.
    pub fn connect_lazy(self) -> Result<LockClient, LockError> {
        let client = self.build()?;
        if let Store::Redis(store) = &client.engine().store {
            store.connect_in_background();
        }
        Ok(client)
    }

    fn build(self) -> Result<LockClient, LockError> {
        Engine::new(StoreUrl::parse(&self.url)?, self.settings).map(LockClient::new)
    }
}

/// The URL may hold a password, so it is left out.
impl fmt::Debug for ClientBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientBuilder")
            .field("prefix", &self.settings.prefix)
            .finish_non_exhaustive()
    }
}
