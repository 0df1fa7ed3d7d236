//! Where a call finds its client.

use std::sync::{Arc, LazyLock};

use lock_core::{LockClient, LockError, distributed_lock};

use crate::support::Locked;

#[distributed_lock]
async fn client_id() -> Locked<String> {
    Ok(LockClient::ambient()?.id().to_owned())
}

#[tokio::test]
async fn the_expression_may_be_anything_that_dereferences_to_a_client() {
    static LOCKS: LazyLock<LockClient> = LazyLock::new(LockClient::in_memory);
    macro_rules! assert_uses {
        ($client:expr $(, $name:ident: $ty:ty = $value:expr)?) => {{
            #[distributed_lock(key = "job", client = $client)]
            async fn job($($name: $ty)?) -> Locked<bool> {
                LOCKS.is_locked("job").await
            }
            let other = LockClient::in_memory();
            assert!(other.provide(job($($value)?)).await.unwrap());
        }};
    }
    assert_uses!(LOCKS);
    assert_uses!(LOCKS.clone());
    assert_uses!(locks, locks: &LockClient = &LOCKS);
    assert_uses!(locks, locks: Arc<LockClient> = Arc::new(LOCKS.clone()));
    assert_uses!(app.0, app: (LockClient,) = (LOCKS.clone(),));
    assert_uses!(&app.0, app: (LockClient,) = (LOCKS.clone(),));
}

#[tokio::test]
async fn the_enclosing_lock_supplies_its_client() {
    let locks = LockClient::in_memory();
    let id = locks.lock("outer").run(client_id()).await.unwrap();
    assert_eq!(id.unwrap(), locks.id());
}

/// The default is process-wide, so this is the only test here that calls without a client.
#[tokio::test]
async fn the_default_comes_last_and_without_one_the_error_says_what_to_do() {
    let error = client_id().await.unwrap_err();
    assert!(matches!(error, LockError::NoClient));
    assert!(error.to_string().contains("set_default"), "{error}");

    let (default, provided) = (LockClient::in_memory(), LockClient::in_memory());
    LockClient::set_default(default.clone()).unwrap();
    assert_eq!(client_id().await.unwrap(), default.id());
    assert_eq!(provided.provide(client_id()).await.unwrap(), provided.id());
}
