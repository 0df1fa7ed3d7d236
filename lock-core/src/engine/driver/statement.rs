//! What this client tells an operator about a key.

use std::sync::Arc;

use super::Engine;
use crate::WorkInfo;
use crate::engine::safety::Lease;
use crate::key::Key;
use crate::store::Statement;

impl Engine {
    /// `None` unless this client holds `key`.
    pub fn statement(self: &Arc<Self>, key: &Key) -> Option<Statement> {
        self.with_queue(key, |queue, cx| {
            let hold = |lease: &Arc<Lease>| {
                let work = WorkInfo {
                    age: cx.now - lease.since,
                    label: lease.label.as_str().to_owned(),
                    call_site: lease.caller.site.to_string(),
                    fencing_token: lease.usage().token,
                };
                (format!("{}:{}", self.id, lease.owner.0), work)
            };
            let holds: Vec<_> = queue.leases().map(hold).collect();
            (!holds.is_empty()).then(|| Statement {
                key: key.clone(),
                holds,
                waiters: queue.waiters(),
                is_listening: queue.is_subscribed(),
            })
        })
    }
}
