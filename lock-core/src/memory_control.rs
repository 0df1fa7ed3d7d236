//! Faults on demand, for users' tests.

use crate::LockClient;
use crate::store::memory::MemoryStore;

/// Lets a test break an in-memory store. It comes from [`LockClient::memory_store`].
#[derive(Clone, Debug)]
pub struct MemoryControl(LockClient);

impl LockClient {
    /// The controls of this client's store, if that is in memory.
    #[must_use]
    pub fn memory_store(&self) -> Option<MemoryControl> {
        self.engine()
            .store
            .as_memory()
            .map(|_| MemoryControl(self.clone()))
    }
}

impl MemoryControl {
    /// Starts or ends an outage. During one, requests get
    /// [`LockError::Unavailable`](crate::LockError::Unavailable), and holds are lost when their
    /// leases run out.
    pub fn set_available(&self, available: bool) {
        self.0.engine().review();
        self.store().set_available(available);
    }

    /// Ends every hold on `name` as if the store had lost it, and says whether there was one.
    pub fn expire(&self, name: impl AsRef<str>) -> bool {
        self.0.key(name.as_ref()).is_ok_and(|key| {
            // Holders hear first, so that no two of them believe in the lock at once.
            self.0.engine().note_removal(&key, |_| true);
            let was_held = self.store().expire(&key);
            self.0.engine().note_removal(&key, |_| false);
            was_held
        })
    }

    fn store(&self) -> &MemoryStore {
        self.0
            .engine()
            .store
            .as_memory()
            .expect("a control is made only for a memory store")
    }
}
