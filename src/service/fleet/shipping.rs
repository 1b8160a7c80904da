//! Keeps the bucket up with the journal of an owner's process.
//!
//! A commit that must outlast a power cut, as an intent must, returns only once its segment is in the bucket. All others
//! follow within a moment. If a segment cannot be stored, or the lease has ended, the process exits on the spot. To the
//! session that is a crash, which loses nothing that anybody has been told of.

use std::sync::Arc;
use std::thread;

use parking_lot::{Mutex, MutexGuard};

use crate::fleet::Owner;
use crate::journal::Barrier;
use crate::sandbox::Lease;
use crate::service::{Result, Service};

#[derive(Clone)]
pub struct Shipper {
    owner: Arc<Mutex<Owner>>,
    lease: Arc<Lease>,
    /// This takes the last words of the process.
    service: Service,
}

impl Shipper {
    /// Starts the thread that ships, and that watches the lease.
    pub fn start(owner: Owner, lease: Lease, service: &Service) -> Result<Self> {
        let shipper = Self { owner: Arc::new(owner.into()), lease: lease.into(), service: service.clone() };
        let in_thread = shipper.clone();
        thread::Builder::new().name("shipper".to_owned()).spawn(move || {
            loop {
                thread::sleep(Lease::CHECK_INTERVAL);
                in_thread.ship();
            }
        })?;
        Ok(shipper)
    }

    pub fn barrier(&self) -> Barrier {
        let shipper = self.clone();
        Arc::new(move || {
            shipper.ship();
            // The write may have taken longer than the lease had left.
            shipper.require_lease();
        })
    }

    /// Waits for the owner, and returns it if the lease still holds.
    pub fn owner(&self) -> MutexGuard<'_, Owner> {
        let owner = self.owner.lock();
        self.require_lease();
        owner
    }

    /// Returns the owner unless it is busy.
    pub fn idle_owner(&self) -> Option<MutexGuard<'_, Owner>> {
        self.owner.try_lock()
    }

    fn ship(&self) {
        let mut owner = self.owner();
        if let Err(error) = owner.ship() {
            self.exit(&error.to_string());
        }
    }

    fn require_lease(&self) {
        if self.lease.has_ended() {
            self.exit("the lease has ended, since Temporal has not confirmed it in time");
        }
    }

    fn exit(&self, cause: &str) -> ! {
        self.service.warn(cause);
        std::process::exit(1)
    }
}
