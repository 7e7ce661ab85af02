//! Summaries of finished sessions and the indexes over them, in sled. All of it is derived from the log, and catches
//! up before each query, so a commit never waits for it and a crash cannot leave it wrong.
//!
//! Sessions are grouped by number into blocks. A term has one key for each block in which it occurs, listing its
//! sessions there, so even a filter that most sessions meet reads about one key for each thousand of them.

use std::{
    collections::BTreeMap,
    ops::Range,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use gantry_schema::{Digest, SessionRecord, SessionSummary};
use jiff::Timestamp;
use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};

use super::{
    Number,
    chain::{self, Content, Entry, Line},
    filter::{Clause, Filter, digits},
    log::{Log, Snapshot},
    packed::{Entries, Packed},
    terms,
};
use crate::{
    Error, Result,
    database::{Database, Fallible, Fault, decode, encode},
    disk,
    paced::Db,
};

const BLOCK: u64 = 1024;
/// Records are indexed in batches of about this many bytes.
const BATCH_BYTES: u64 = 16 << 20;
/// A query indexes this much without a pause that anyone would notice.
const SMALL_BACKLOG: u64 = 256 << 10;
const KEEP_OPEN: Duration = Duration::from_secs(60);

/// The last line that is indexed: the one key that is sled's own rather than [`Packed`]'s.
const POSITION: [u8; 1] = *b"p";

/// A number, to its [`Row`].
const ROWS: u8 = b'r';
/// An id's digits, and the same backwards, to its number.
const IDS: u8 = b'i';
const REVERSED_IDS: u8 = b'j';
/// A term and a block, to the offsets of sessions in that block.
const TERMS: u8 = b't';
/// A block, to the earliest and latest start in it.
const BLOCKS: u8 = b'b';

pub struct Index {
    state: Mutex<State>,
}

pub struct State {
    database: Database,
    /// How long the log was when the index last caught up, or when upkeep first saw it.
    seen_length: Option<u64>,
    last_query: Option<Instant>,
}

#[derive(Serialize, Deserialize)]
pub struct Row {
    pub summary: SessionSummary,
    line: Range<u64>,
}

#[derive(Serialize, Deserialize)]
struct Position {
    line: Range<u64>,
    digest: Digest,
}

/// For each block, a bit for each session.
type Selection = BTreeMap<u64, [u64; BLOCK as usize / 64]>;

impl Index {
    pub fn new(path: PathBuf) -> Self {
        Self { state: Mutex::new(State { database: Database::new(path), seen_length: None, last_query: None }) }
    }

    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Runs `query` on an index that covers every record committed so far.
    pub fn read<T>(&self, log: &Log, query: impl FnMut(&View) -> Fallible<T>) -> Result<T> {
        let mut state = self.state.lock();
        state.last_query = Some(Instant::now());
        state.read(log, query)
    }

    pub fn maintain(&self, log: &Log) -> Result<()> {
        let length = log.snapshot()?.length;
        let mut state = self.state.lock();
        if length.abs_diff(*state.seen_length.get_or_insert(length)) > SMALL_BACKLOG {
            state.read(log, |_| Ok(()))?;
        }
        if state.last_query.is_none_or(|query| query.elapsed() > KEEP_OPEN) {
            state.database.close();
        }
        state.database.maintain()
    }
}

impl State {
    fn read<T>(&mut self, log: &Log, mut query: impl FnMut(&View) -> Fallible<T>) -> Result<T> {
        let log = log.snapshot()?;
        let answer = self.database.with(|db| {
            let view = View { db, log: &log };
            view.catch_up(self.database.path())?;
            query(&view)
        })?;
        self.seen_length = Some(log.length);
        Ok(answer)
    }

    pub fn discard(&self) -> Result<()> {
        self.database.discard()
    }
}

pub struct View<'a> {
    db: &'a Db,
    log: &'a Snapshot<'a>,
}

impl View<'_> {
    /// Up to `limit` matching sessions with numbers below `before`, newest first.
    pub fn find(&self, filter: &Filter, before: Number, limit: usize) -> Fallible<Vec<(Number, Row)>> {
        let selections: Vec<Selection> = filter.clauses.iter().map(|c| self.select(c)).collect::<Fallible<_>>()?;
        let mut found = Vec::new();
        let mut blocks: Vec<(u64, (Timestamp, Timestamp))> = Vec::new();
        Packed(self.db).scan(&[BLOCKS], |key, times| {
            let block = trailing_number(key)?;
            blocks.push((block, decode(times)?));
            Ok(block < before / BLOCK)
        })?;
        for (block, (earliest, latest)) in blocks.into_iter().rev() {
            let bits: Option<Vec<_>> = selections.iter().map(|selection| selection.get(&block)).collect();
            let Some(bits) = bits.filter(|_| earliest < filter.until && latest >= filter.since) else { continue };
            for offset in (0..BLOCK).rev() {
                let number = block * BLOCK + offset;
                if number < before
                    && bits.iter().all(|bits| bits[offset as usize / 64] >> (offset % 64) & 1 == 1)
                    && let Some(row) = self.row(number)?
                    && filter.admits_time(row.summary.started)
                {
                    found.push((number, row));
                    if found.len() >= limit {
                        return Ok(found);
                    }
                }
            }
        }
        Ok(found)
    }

    /// Shows `visit` the sessions whose ids start or end with these digits, for as long as it says true.
    pub fn scan_ids(&self, part: &str, mut visit: impl FnMut(Number) -> Fallible<bool>) -> Fallible<()> {
        let mut scan = |prefix: &Vec<u8>| Packed(self.db).scan(prefix, |_, number| visit(trailing_number(number)?));
        id_keys(part).iter().try_for_each(&mut scan)
    }

    pub fn row(&self, number: Number) -> Fallible<Option<Row>> {
        Packed(self.db).get(&numbered(ROWS, number), decode)
    }

    pub fn record(&self, row: &Row) -> Fallible<SessionRecord> {
        let line = self.log.read(&row.line)?;
        let id = row.summary.session;
        match Line::split(&line).filter(Line::is_intact).and_then(|line| line.entry::<SessionRecord>()) {
            Some(Entry { content: Content::Session { record, .. }, .. }) if record.session == id => Ok(record),
            _ => Err(Error::Damaged(format!("the record of {id} was changed; run `gantry sessions verify`")).into()),
        }
    }

    fn select(&self, clause: &Clause) -> Fallible<Selection> {
        let mut selection = Selection::new();
        let mut add = |block, offsets: &mut dyn Iterator<Item = u64>| {
            let bits = selection.entry(block).or_default();
            offsets.for_each(|offset| bits[(offset % BLOCK) as usize / 64] |= 1 << (offset % 64));
            Ok(true)
        };
        for prefix in &clause.prefixes {
            Packed(self.db).scan(&[&[TERMS], &prefix[..]].concat(), |key, offsets| {
                let mut offsets = offsets.as_chunks().0.iter().map(|&bytes| u16::from_le_bytes(bytes).into());
                add(trailing_number(key)?, &mut offsets)
            })?;
        }
        if let Some(part) = &clause.id {
            self.scan_ids(part, |number| add(number / BLOCK, &mut std::iter::once(number)))?;
        }
        Ok(selection)
    }

    fn catch_up(&self, dir: &Path) -> Fallible<()> {
        let mut offset = 0;
        if let Some(position) = self.db.get(POSITION)? {
            let position: Position = decode(&position)?;
            if Digest::of(&self.log.read(&position.line)?) != position.digest {
                // This is the index of some other log, say from before a backup was restored.
                return Err(Fault::Undecodable);
            }
            offset = position.line.end;
        }
        if offset == self.log.length {
            return Ok(());
        }
        let mut batch = Batch::default();
        for line in self.log.lines(offset)? {
            let (range, line) = line?;
            if let Some((_, Entry { content: Content::Session { number, record }, .. })) = chain::parse(&line) {
                batch.add(number, &record, range.clone());
            }
            if range.end - offset >= BATCH_BYTES || range.end == self.log.length {
                disk::ensure_room(dir, range.end - offset)?;
                std::mem::take(&mut batch).write(Packed(self.db))?;
                offset = range.end;
                // sled recovers a prefix of its writes, so this never gets ahead; indexing a line twice is harmless.
                self.db.insert(POSITION, encode(&Position { line: range, digest: Digest::of(&line) }))?;
            }
        }
        Ok(())
    }
}

#[derive(Default)]
struct Batch {
    values: Entries,
    postings: Entries,
    times: BTreeMap<u64, (Timestamp, Timestamp)>,
}

impl Batch {
    fn add(&mut self, number: Number, record: &SessionRecord, line: Range<u64>) {
        let (block, offset) = (number / BLOCK, (number % BLOCK) as u16);
        self.values.insert(numbered(ROWS, number).into(), encode(&Row { summary: record.summary(), line }));
        self.values.extend(id_keys(&digits(record.session)).map(|key| (key, number.to_be_bytes().into())));
        for term in terms::of(record) {
            let key = [&[TERMS], &term[..], &block.to_be_bytes()].concat();
            self.postings.entry(key).or_default().extend(offset.to_le_bytes());
        }
        let times = self.times.entry(block).or_insert((record.started, record.started));
        *times = (times.0.min(record.started), times.1.max(record.started));
    }

    fn write(mut self, index: Packed) -> Fallible<()> {
        for (block, new) in self.times {
            let key = numbered(BLOCKS, block);
            let old: (Timestamp, Timestamp) = index.get(&key, decode)?.unwrap_or(new);
            self.values.insert(key.into(), encode(&(old.0.min(new.0), old.1.max(new.1))));
        }
        index.merge(self.values, |_, new| new)?;
        index.merge(self.postings, |old, new| [old, &new].concat())
    }
}

fn numbered(prefix: u8, number: u64) -> [u8; 9] {
    let mut key = [prefix; 9];
    key[1..].copy_from_slice(&number.to_be_bytes());
    key
}

fn trailing_number(bytes: &[u8]) -> Fallible<u64> {
    bytes.last_chunk().map(|&bytes| u64::from_be_bytes(bytes)).ok_or(Fault::Undecodable)
}

fn id_keys(digits: &str) -> [Vec<u8>; 2] {
    [
        [IDS].into_iter().chain(digits.bytes()).collect(),
        [REVERSED_IDS].into_iter().chain(digits.bytes().rev()).collect(),
    ]
}
