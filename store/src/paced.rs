//! A sled database whose writers cannot get far ahead of the disk.
//!
//! sled 0.34 hands full segments to a pool of seven threads. With seven of them pending, a writer can come to wait for
//! a truncation that is queued behind them, while holding a lock that they all need. That stops every database in
//! the process for good. So all writes pass through here, and sled's own background writer is turned off.

use std::{
    ops::RangeBounds,
    path::Path,
    sync::atomic::{AtomicBool, Ordering},
};

use parking_lot::Mutex;
use sled::{IVec, Iter, Result};

/// Opening rewrites one segment, so a smaller one opens faster.
const SEGMENT_BYTES: usize = 256 << 10;
const MAX_PENDING_BYTES: usize = 4 * SEGMENT_BYTES;
/// A high estimate of what a write adds to sled's log, with its share of the pages that are rewritten and split.
const LOG_BYTES_PER_BYTE: usize = 8;
const LOG_BYTES_PER_WRITE: usize = 2 << 10;
/// Nothing can wait for the disk inside a batch, so it must be about this small.
pub const BATCH_BYTES: usize = 32 << 10;

pub struct Db {
    sled: sled::Db,
    /// Held during a flush, which itself adds to what is pending.
    pending_bytes: Mutex<usize>,
    has_changed: AtomicBool,
}

impl Db {
    pub fn open(path: &Path) -> Result<Self> {
        let config = sled::Config::new().path(path).segment_size(SEGMENT_BYTES).cache_capacity(32 << 20);
        let sled = config.flush_every_ms(None).open()?;
        Ok(Self { sled, pending_bytes: Mutex::new(0), has_changed: AtomicBool::new(false) })
    }

    pub fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<IVec>> {
        self.sled.get(key)
    }

    pub fn range<K: AsRef<[u8]>>(&self, keys: impl RangeBounds<K>) -> Iter {
        self.sled.range(keys)
    }

    pub fn scan_prefix(&self, prefix: impl AsRef<[u8]>) -> Iter {
        self.sled.scan_prefix(prefix)
    }

    pub fn insert(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Result<()> {
        self.make_way(value.as_ref().len())?;
        self.sled.insert(key, value.as_ref()).map(drop)
    }

    pub fn remove(&self, key: impl AsRef<[u8]>) -> Result<()> {
        self.make_way(0)?;
        self.sled.remove(key).map(drop)
    }

    /// After a crash, all of them are there or none.
    pub fn insert_all(&self, entries: impl IntoIterator<Item = (impl AsRef<[u8]>, Vec<u8>)>) -> Result<()> {
        let mut batch = sled::Batch::default();
        for (key, value) in entries {
            self.make_way(value.len())?;
            batch.insert(key.as_ref(), value);
        }
        self.sled.apply_batch(batch)
    }

    /// Has what was written outlive the process.
    pub fn flush(&self) -> Result<()> {
        let mut pending = self.pending_bytes.lock();
        self.sled.flush().map(|_| *pending = 0)
    }

    /// Whether there has been a write since the last call.
    pub fn has_changed(&self) -> bool {
        self.has_changed.swap(false, Ordering::Relaxed)
    }

    fn make_way(&self, bytes: usize) -> Result<()> {
        self.has_changed.store(true, Ordering::Relaxed);
        let mut pending = self.pending_bytes.lock();
        if *pending >= MAX_PENDING_BYTES {
            self.sled.flush()?;
            *pending = 0;
        }
        *pending += bytes * LOG_BYTES_PER_BYTE + LOG_BYTES_PER_WRITE;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn writers_wait_for_the_disk() {
        let dir = tempfile::tempdir().unwrap();
        let db = Db::open(dir.path()).unwrap();
        for round in 0..3_u32 {
            for number in 0..500_u32 {
                db.insert(number.reverse_bits().to_be_bytes(), round.to_le_bytes().repeat(1024)).unwrap();
                assert!(*db.pending_bytes.lock() < MAX_PENDING_BYTES + SEGMENT_BYTES);
            }
            assert!(db.sled.flush().unwrap() <= MAX_PENDING_BYTES, "more was pending than the estimate allows");
        }
    }
}
