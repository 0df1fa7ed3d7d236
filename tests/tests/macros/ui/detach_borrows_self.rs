use lock_core::distributed_lock;

struct Shop(u8);

impl Shop {
    #[distributed_lock(detach)]
    async fn id(&self) -> Result<u8, lock_core::LockError> {
        Ok(self.0)
    }
}

fn main() {}
