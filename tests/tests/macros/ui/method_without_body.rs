use lock_core::distributed_lock;

trait Shop {
    #[distributed_lock]
    fn pay(&self) -> Result<(), lock_core::LockError>;
}

fn main() {}
