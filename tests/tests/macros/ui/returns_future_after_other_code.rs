use lock_core::distributed_lock;

#[distributed_lock]
fn pay() -> impl Future<Output = Result<(), lock_core::LockError>> {
    println!("this would run without the lock");
    async { Ok(()) }
}

fn main() {}
