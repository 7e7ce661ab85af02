//! Modules that submitters have sent to a server.
//!
//! Each is a cache entry whose key holds the sender's identity, and a session opens only when its submitter has an
//! entry for every input. So knowing a digest gives nobody a module, nor anything that was built from it.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use gantry_schema::{BlobRef, BuildRequest, Digest, Section, SessionId};
use gantry_store::{Lease, Result, Store};
use parking_lot::Mutex;
use uuid::Uuid;

/// How long an upload is safe from eviction while no session has claimed it.
const UNCLAIMED: Duration = Duration::from_secs(600);
const NO_SESSION: SessionId = SessionId(Uuid::nil());

/// All of its methods block.
#[derive(Default)]
pub struct Uploads {
    unclaimed: Mutex<HashMap<Digest, (Instant, Lease)>>,
}

/// A session's inputs, which stay in the cache for as long as this lives.
pub struct Claim {
    _pins: Lease,
    /// The modules whose input the submitter has yet to send.
    pub missing: Vec<u32>,
}

impl Uploads {
    /// `bytes` must be what `input` names.
    pub fn keep(&self, store: &Store, identity: &str, input: &BlobRef, bytes: &[u8]) -> Result<()> {
        let key = key(identity, input);
        let lease = store.lease(NO_SESSION);
        lease.put(Section::Input, &key, &format!("sent by {identity}"), &[], &[[bytes]])?;
        // A restarted server needs the input.
        lease.flush()?;
        let _earlier = self.unclaimed.lock().insert(key, (Instant::now(), lease));
        Ok(())
    }

    pub fn claim(&self, store: &Store, identity: &str, request: &BuildRequest) -> Result<Claim> {
        let keys: Vec<_> = request.modules.iter().map(|module| key(identity, &module.input)).collect();
        let mut claim = Claim { _pins: store.lease(NO_SESSION), missing: Vec::new() };
        for (key, module) in keys.iter().zip(0..) {
            if claim._pins.peek(Section::Input, key)?.is_none() {
                claim.missing.push(module);
            }
        }
        if claim.missing.is_empty() {
            let _released: Vec<_> = keys.iter().filter_map(|key| self.unclaimed.lock().remove(key)).collect();
        }
        Ok(claim)
    }

    pub fn release_unclaimed(&self) {
        let _released: Vec<_> = self.unclaimed.lock().extract_if(|_, (sent, _)| sent.elapsed() > UNCLAIMED).collect();
    }
}

fn key(identity: &str, input: &BlobRef) -> Digest {
    Digest::of(format!("input {} {} {identity}", input.digest, input.size).as_bytes())
}
