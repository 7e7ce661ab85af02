//! The builds that a server has accepted: enough to run each again after a restart, and to know a retry.

use std::path::PathBuf;

use gantry_schema::{BuildRequest, Digest, SessionId, now_us};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::{
    Result,
    database::{Database, Fallible, Fault, decode, encode},
    disk,
    paced::Db,
};

const UNFINISHED: u8 = b'u';
const RETRY_KEY: u8 = b'k';
/// A retry key is filed under its period, and is known in that one and the next.
const PERIOD_US: u64 = 3_600_000_000;
/// More than one, so that old keys go faster than new ones come.
const FORGOTTEN_AT_ONCE: usize = 2;

#[derive(Serialize, Deserialize)]
pub struct Submission {
    pub session: SessionId,
    pub identity: String,
    pub accepted_us: u64,
    /// How often a server has started with it unfinished.
    pub restarts: u32,
    pub request: BuildRequest,
}

pub struct Submissions {
    database: Database,
    /// Makes looking for a retry key and filing it one step.
    filing: Mutex<()>,
}

impl Submissions {
    pub(crate) fn new(path: PathBuf) -> Self {
        Self { database: Database::new(path), filing: Mutex::default() }
    }

    pub(crate) fn maintain(&self) -> Result<()> {
        self.database.maintain()
    }

    /// The session that a request with this retry key became.
    pub fn find(&self, key: &Digest) -> Result<Option<SessionId>> {
        self.database.with(|db| find(db, key))
    }

    /// Returns the session that stands for the submission, which is an earlier one if that has the same key. The
    /// submission then survives the process; a detached one, which nobody would send again, a power cut too.
    pub fn accept(&self, submission: &Submission, key: &Digest) -> Result<SessionId> {
        let value = to_json(submission);
        let session = self.database.with(|db| {
            let filing = self.filing.lock();
            if let Some(earlier) = find(db, key)? {
                return Ok(earlier);
            }
            let retry = (retry_key(period(), key), encode(&submission.session));
            db.insert_all([(unfinished_key(submission.session), value.clone()), retry])?;
            let expired = db.range(vec![RETRY_KEY]..retry_key(period().saturating_sub(1), &Digest::default()));
            for key in expired.keys().take(FORGOTTEN_AT_ONCE) {
                db.remove(key?)?;
            }
            drop(filing);
            db.flush()?;
            Ok(submission.session)
        })?;
        if submission.request.detached {
            disk::sync(&self.database.path().join("db"))?;
        }
        Ok(session)
    }

    /// Undoes [`Self::accept`], for a session that could not begin.
    pub fn withdraw(&self, session: SessionId, key: &Digest) -> Result<()> {
        self.database.with(|db| {
            db.remove(unfinished_key(session))?;
            for period in live_periods() {
                db.remove(retry_key(period, key))?;
            }
            Ok(db.flush()?)
        })
    }

    /// It need not reach the disk: whoever resumes a session looks for its record first.
    pub fn finish(&self, session: SessionId) -> Result<()> {
        self.database.with(|db| Ok(db.remove(unfinished_key(session))?))
    }

    pub fn is_unfinished(&self, session: SessionId) -> Result<bool> {
        self.database.with(|db| Ok(db.get(unfinished_key(session))?.is_some()))
    }

    /// The unfinished submissions, oldest first, each with one more restart to its name.
    pub fn restart(&self) -> Result<Vec<Submission>> {
        self.database.with(|db| {
            let mut found = Vec::new();
            for entry in db.scan_prefix([UNFINISHED]) {
                let (key, value) = entry?;
                let mut submission: Submission = serde_json::from_slice(&value).map_err(|_| Fault::Undecodable)?;
                submission.restarts += 1;
                db.insert(key, to_json(&submission))?;
                found.push(submission);
            }
            db.flush()?;
            Ok(found)
        })
    }
}

fn find(db: &Db, key: &Digest) -> Fallible<Option<SessionId>> {
    for period in live_periods() {
        if let Some(session) = db.get(retry_key(period, key))? {
            return decode(&session).map(Some);
        }
    }
    Ok(None)
}

/// JSON, so that a later version with more options still reads it.
fn to_json(submission: &Submission) -> Vec<u8> {
    serde_json::to_vec(submission).expect("a request has only string keys")
}

fn period() -> u64 {
    now_us() / PERIOD_US
}

fn live_periods() -> [u64; 2] {
    let now = period();
    [now, now.saturating_sub(1)]
}

fn retry_key(period: u64, key: &Digest) -> Vec<u8> {
    [&[RETRY_KEY][..], &period.to_be_bytes(), &key.0].concat()
}

fn unfinished_key(session: SessionId) -> Vec<u8> {
    [&[UNFINISHED][..], session.0.as_bytes()].concat()
}
