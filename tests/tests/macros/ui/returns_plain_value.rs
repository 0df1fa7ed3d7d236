use lock_core::distributed_lock;

#[distributed_lock]
async fn total() -> u64 {
    7
}

fn main() {}
