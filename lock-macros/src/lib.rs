//! The `#[distributed_lock]` attribute. Use it through `lock_core`, which re-exports it.

mod async_trait;
mod duration;
mod expand;
mod function;
mod key;
mod options;
mod output;
mod parameters;
mod template;

use proc_macro::TokenStream;
use quote::quote;

use crate::function::Function;
use crate::options::Options;

/// Runs a function's body under a distributed lock.
///
/// The body never starts without the lock. The lock is released when the body returns, panics or
/// is cancelled. Functions that the body calls re-enter it, and `lock_core::current()` gives the
/// body its fencing token.
///
/// ```
/// use lock_core::{LockClient, LockError, distributed_lock};
///
/// #[distributed_lock(key = "lock:order:{id}", wait = "3s", client = locks)]
/// async fn pay(locks: &LockClient, id: u64) -> Result<bool, LockError> {
///     locks.is_locked("lock:order:42").await
/// }
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), LockError> {
/// assert!(pay(&LockClient::in_memory(), 42).await?);
/// # Ok(())
/// # }
/// ```
///
/// # Options
///
/// | Option | Value | Left out |
/// |---|---|---|
/// | `key` | a `format!` template, which may also name fields (`{req.user.id}`), or a `Display` expression | the function's path |
/// | `keys` | a list of such keys, or an expression to iterate over; all are taken or none | |
/// | `client` | an expression that dereferences to a `LockClient` | `LockClient::ambient()` |
/// | `wait` | `"500ms"`, `"2m"` or a `Duration` expression | waits until acquired |
/// | `lease` | a duration, after which the lock is lost | the watchdog renews the lock |
/// | `min_hold` | a duration for which the key stays taken, counted from the grant | released on return |
/// | `kind` | `"exclusive"`, `"fair"`, `"read"`, `"write"` or `"semaphore"` | `"exclusive"` |
/// | `permits` | a `u32` expression: how many may hold a semaphore at once | |
/// | `when` | a `bool` expression; if false, the body runs without a lock | always locks |
/// | `on_lost` | `"cancel"` drops the body and reports the loss; `"finish"` lets it end | `"cancel"` |
/// | `detach` | none: a body that has started runs to its end even if its caller goes away | |
/// | `or_else` | a function from the `LockError` to the return value | |
///
/// # Return types
///
/// A function returns `Result<T, E>` with `E: From<LockError>`, or `impl IntoResponse` (which needs
/// `lock-tower` as a dependency), or any other type with `or_else`.
///
/// # Cancellation
///
/// Dropping the future of a call that still waits leaves the queue. Dropping it later drops the
/// body and then releases the lock, unless the function has `detach`.
#[proc_macro_attribute]
pub fn distributed_lock(options: TokenStream, item: TokenStream) -> TokenStream {
    let item = proc_macro2::TokenStream::from(item);
    try_expand(options.into(), item.clone())
        .unwrap_or_else(|error| {
            // The item stays, so that its callers add no errors of their own.
            let error = error.into_compile_error();
            quote!(#error #[allow(unused)] #item)
        })
        .into()
}

fn try_expand(
    options: proc_macro2::TokenStream,
    item: proc_macro2::TokenStream,
) -> syn::Result<proc_macro2::TokenStream> {
    let function = Function::parse(item)?;
    let options = Options::parse(options, &function.parameters)?;
    function.check_against(&options)?;
    Ok(expand::expand(function, &options))
}
