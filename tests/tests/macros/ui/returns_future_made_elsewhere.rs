use lock_core::distributed_lock;

#[distributed_lock]
fn pay() -> impl Future<Output = Result<(), lock_core::LockError>> {
    std::future::ready(Ok(()))
}

fn main() {}
