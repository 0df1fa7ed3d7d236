use lock_core::distributed_lock;

#[distributed_lock]
async fn total() -> std::io::Result<u64> {
    Ok(7)
}

fn main() {}
