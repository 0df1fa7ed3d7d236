use lock_core::distributed_lock;

#[distributed_lock(detach)]
async fn pay(name: &str) -> Result<(), lock_core::LockError> {
    println!("{}", name.len());
    Ok(())
}

fn main() {}
