//! The cache's part of a backup.

use std::collections::HashSet;

use gantry_schema::{BlobRef, Section};

use super::{Cache, Entry, all_entries, entry_key};
use crate::{
    Error, Result,
    backup::{BODIES, ENTRIES},
    database::{decode, encode},
};

impl Cache {
    /// Gives each body once, and each entry after its bodies. What is evicted meanwhile is left out, as are uploads.
    pub(crate) fn export(&self, mut add: impl FnMut(&str, &[u8]) -> Result<()>) -> Result<()> {
        let entries: Vec<Entry> = self.shared(|db| all_entries(db).collect())?;
        let mut added = HashSet::new();
        'entries: for entry in entries.iter().filter(|entry| entry.section != Section::Input) {
            for blob in entry.all_blobs() {
                if !added.contains(&blob.digest) {
                    let Some(body) = self.body(blob)? else { continue 'entries };
                    add(&format!("{BODIES}/{}", blob.digest), &body)?;
                    added.insert(blob.digest);
                }
            }
            add(&format!("{ENTRIES}/{}/{}", entry.section, entry.key), &encode(entry))?;
        }
        Ok(())
    }

    pub(crate) fn import_body(&self, body: &[u8]) -> Result<()> {
        self.shared(|db| self.bodies.write(db, &BlobRef::of(body), &[body]))
    }

    pub(crate) fn import_entry(&self, bytes: &[u8]) -> Result<()> {
        let entry: Entry =
            decode(bytes).map_err(|_| Error::Damaged("a cache entry in the backup is damaged".into()))?;
        self.shared(|db| Ok(db.insert(entry_key(entry.section, &entry.key), bytes)?))
    }

    pub(crate) fn finish_import(&self) -> Result<()> {
        self.shared(|db| Ok(db.flush()?))
    }
}
