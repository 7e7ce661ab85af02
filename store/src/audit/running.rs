//! Sessions that have not finished. Each has a file of its events so far, from which the next owner of the store
//! makes an interrupted record if this one dies.

use std::{
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
    sync::Arc,
};

use gantry_schema::{Event, EventKind, SessionRecord, Status};
use parking_lot::Mutex;
use serde::Serialize;

use super::{Audit, Number};
use crate::{Error, Result, Submissions, error::At};

/// A session's record while it runs. If it is dropped uncommitted, the session is recorded as interrupted.
pub struct OpenSession {
    audit: Arc<Audit>,
    number: Number,
    record: Arc<Mutex<SessionRecord>>,
    events: File,
    is_settled: bool,
}

impl OpenSession {
    pub(crate) fn begin(audit: Arc<Audit>, record: SessionRecord) -> Result<Self> {
        let resumed = audit.suspended.lock().remove(&record.session);
        let number = resumed.unwrap_or_else(|| audit.log.next_number());
        let path = audit.running_path(number);
        let events = File::create(&path).at(&path)?;
        append(&events, [&record]).at(&path)?;
        let record = Arc::new(Mutex::new(record));
        audit.running.lock().insert(number, record.clone());
        Ok(Self { audit, number, record, events, is_settled: false })
    }

    pub fn apply(&self, events: &[Event]) {
        let mut record = self.record.lock();
        events.iter().for_each(|event| record.apply(event));
        drop(record);
        let is_kept =
            |event: &&Event| !matches!(event.kind, EventKind::PassFinished { .. } | EventKind::SessionFinished { .. });
        // This only adds detail after a crash. A full disk is reported by `commit`.
        let _ = append(&self.events, events.iter().filter(is_kept));
    }

    pub fn snapshot(&self) -> SessionRecord {
        self.record.lock().clone()
    }

    /// Leaves the session unrecorded, for the next server to resume.
    pub fn suspend(mut self) {
        self.is_settled = true;
    }

    /// Puts the record on disk for good. Call it before telling the client how the session ended.
    pub fn commit(mut self) -> Result<SessionRecord> {
        self.is_settled = true;
        self.audit.finish(self.number, self.snapshot())
    }
}

impl Drop for OpenSession {
    fn drop(&mut self) {
        if !self.is_settled {
            // If this fails the session's file stays, and the next open tries again.
            let _ = self.audit.finish(self.number, self.snapshot());
        }
        self.audit.running.lock().remove(&self.number);
    }
}

impl Audit {
    pub(super) fn recover_interrupted(&self, submissions: &Submissions) -> Result<()> {
        let mut numbers: Vec<Number> = Vec::new();
        for file in fs::read_dir(&self.running_dir).at(&self.running_dir)? {
            let name = file.at(&self.running_dir)?.file_name();
            numbers.extend(name.to_str().and_then(|name| name.parse::<Number>().ok()));
        }
        numbers.sort_unstable();
        let (Some(&oldest), Some(&newest)) = (numbers.first(), numbers.last()) else { return Ok(()) };
        self.log.reserve_number(newest);

        // A crash may have come between a commit and the removal of its file.
        let committed = self.log.committed_since(oldest)?;
        for number in numbers {
            let path = self.running_path(number);
            let record = replay(&path)?.filter(|_| !committed.contains(&number));
            if let Some(record) = record.as_ref().filter(|record| record.identity.is_some())
                && submissions.is_unfinished(record.session).or_else(assume_unfinished_if_full)?
            {
                self.suspended.lock().insert(record.session, number);
                self.running.lock().insert(number, Arc::new(Mutex::new(record.clone())));
                continue;
            }
            match record.map(|record| self.finish(number, record)) {
                None => fs::remove_file(&path).at(&path)?,
                // The store must open on a full disk, or nothing could empty the cache.
                Some(Ok(_) | Err(Error::DiskFull(_))) => {}
                Some(Err(error)) => return Err(error),
            }
        }
        Ok(())
    }

    fn finish(&self, number: Number, mut record: SessionRecord) -> Result<SessionRecord> {
        if record.status == Status::Running {
            let kind = EventKind::SessionFinished { status: Status::Interrupted };
            record.apply(&Event { at_us: record.time().end_us(), kind });
        }
        self.log.commit(number, &record)?;
        // The record is safe, and the next open removes a file that is left over.
        let _ = fs::remove_file(self.running_path(number));
        Ok(record)
    }

    fn running_path(&self, number: Number) -> PathBuf {
        self.running_dir.join(number.to_string())
    }
}

fn assume_unfinished_if_full(error: Error) -> Result<bool> {
    if matches!(error, Error::DiskFull(_)) { Ok(true) } else { Err(error) }
}

fn append(mut file: &File, values: impl IntoIterator<Item = impl Serialize>) -> std::io::Result<()> {
    let mut lines = Vec::new();
    for value in values {
        serde_json::to_writer(&mut lines, &value)?;
        lines.push(b'\n');
    }
    file.write_all(&lines)
}

/// The record as far as the file goes, unless the crash came before its first line.
fn replay(path: &Path) -> Result<Option<SessionRecord>> {
    let text = fs::read(path).at(path)?;
    let mut lines = text.split(|&byte| byte == b'\n');
    let record = lines.next().and_then(|line| serde_json::from_slice(line).ok());
    Ok(record.map(|mut record: SessionRecord| {
        lines.filter_map(|line| serde_json::from_slice(line).ok()).for_each(|event| record.apply(&event));
        record
    }))
}
