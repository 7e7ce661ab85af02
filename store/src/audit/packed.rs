//! A sorted map that packs many small entries into each sled value.
//!
//! sled reads its whole page table when it opens and keeps it in memory, with a page for every dozen keys. Packing
//! keeps both costs low for an index with millions of entries.

use std::collections::BTreeMap;

use crate::{
    database::{Fallible, Fault, encode},
    paced::{BATCH_BYTES, Db},
};

const CHUNK_BYTES: usize = 2048;
/// A chunk's key is this byte and the highest key that it may hold. The last chunk has no such bound.
const CHUNKS: u8 = b'c';
const LAST_CHUNK: [u8; 1] = *b"d";

pub type Entries = BTreeMap<Vec<u8>, Vec<u8>>;

#[derive(Clone, Copy)]
pub struct Packed<'a>(pub &'a Db);

impl Packed<'_> {
    pub fn get<T>(self, key: &[u8], read: impl FnOnce(&[u8]) -> Fallible<T>) -> Fallible<Option<T>> {
        let Some((_, chunk)) = self.chunks_from(key).next().transpose()? else { return Ok(None) };
        unpack(&chunk)?.into_iter().find(|entry| entry.0 == key).map(|entry| read(entry.1)).transpose()
    }

    /// Shows `visit` the entries whose keys start with `prefix`, in order, for as long as it says true.
    pub fn scan(self, prefix: &[u8], mut visit: impl FnMut(&[u8], &[u8]) -> Fallible<bool>) -> Fallible<()> {
        for chunk in self.chunks_from(prefix) {
            for (key, value) in unpack(&chunk?.1)?.into_iter().skip_while(|entry| entry.0 < prefix) {
                if !key.starts_with(prefix) || !visit(key, value)? {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    /// Adds entries. For a key that is there already, `combine` gets the old value and the new.
    pub fn merge(self, new: Entries, combine: fn(&[u8], Vec<u8>) -> Vec<u8>) -> Fallible<()> {
        let mut new = new.into_iter().peekable();
        while let Some((first, _)) = new.peek() {
            let found = self.chunks_from(first).next().transpose()?;
            let (name, chunk) = found.unwrap_or_else(|| (LAST_CHUNK.as_slice().into(), pack(&[]).into()));
            let belongs = |(key, _): &(Vec<u8>, _)| name == LAST_CHUNK || key[..] <= name[1..];
            let (mut added, mut bytes) = (Vec::new(), 0);
            while let Some((key, value)) = new.next_if(|entry| bytes < BATCH_BYTES && belongs(entry)) {
                bytes += key.len() + value.len();
                added.push((key, value));
            }

            let mut entries: BTreeMap<_, _> = unpack(&chunk)?.into_iter().collect();
            for (key, value) in &mut added {
                if let Some(old) = entries.get(&key[..]) {
                    *value = combine(old, std::mem::take(value));
                }
                entries.insert(key, value);
            }
            self.write(&name, &entries.into_iter().collect::<Vec<_>>())?;
        }
        Ok(())
    }

    /// Replaces a chunk, by several of about equal size if it has outgrown one.
    fn write(self, name: &[u8], mut entries: &[(&[u8], &[u8])]) -> Fallible<()> {
        let size = |entry: &(&[u8], &[u8])| entry.0.len() + entry.1.len();
        let total: usize = entries.iter().map(size).sum();
        if total <= CHUNK_BYTES {
            return Ok(self.0.insert(name, pack(entries))?);
        }
        let share = total / total.div_ceil(CHUNK_BYTES);
        // One batch, or a crash could leave an entry in two chunks.
        let mut batch = Vec::new();
        while !entries.is_empty() {
            let mut filled = 0;
            let count = entries.iter().position(|entry| {
                filled += size(entry);
                filled >= share
            });
            let chunk;
            (chunk, entries) = entries.split_at(count.map_or(entries.len(), |last| last + 1));
            let key = if entries.is_empty() { name.into() } else { chunk_key(chunk[chunk.len() - 1].0) };
            batch.push((key, pack(chunk)));
        }
        Ok(self.0.insert_all(batch)?)
    }

    fn chunks_from(self, key: &[u8]) -> sled::Iter {
        self.0.range(chunk_key(key)..=LAST_CHUNK.into())
    }
}

fn chunk_key(key: &[u8]) -> Vec<u8> {
    [&[CHUNKS], key].concat()
}

fn pack(entries: &[(&[u8], &[u8])]) -> Vec<u8> {
    encode(&entries)
}

fn unpack(chunk: &[u8]) -> Fallible<Vec<(&[u8], &[u8])>> {
    postcard::from_bytes(chunk).map_err(|_| Fault::Undecodable)
}

#[cfg(test)]
mod tests {
    use proptest::{
        collection::{btree_map, vec},
        prelude::*,
        test_runner::RngSeed,
    };

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 30, rng_seed: RngSeed::Fixed(2), ..ProptestConfig::default() })]

        #[test]
        fn behaves_as_a_plain_map(batches in vec(btree_map(vec(0..4u8, 0..5), vec(0..9u8, 0..300), 0..40), 1..8)) {
            let dir = tempfile::tempdir().unwrap();
            let db = Db::open(dir.path()).unwrap();
            let mut model = Entries::new();
            for batch in batches {
                batch.iter().for_each(|(key, value)| model.entry(key.clone()).or_default().extend(value));
                prop_assert!(Packed(&db).merge(batch, |old, new| [old, &new].concat()).is_ok());
            }
            for prefix in model.keys().map(Vec::as_slice).chain([&[][..], &[9]]) {
                let mut found = Vec::new();
                let scanned = Packed(&db).scan(prefix, |key, value| {
                    found.push((key.to_vec(), value.to_vec()));
                    Ok(true)
                });
                let expected: Vec<_> = model.clone().into_iter().filter(|entry| entry.0.starts_with(prefix)).collect();
                prop_assert!(scanned.is_ok() && found == expected);
                prop_assert_eq!(Packed(&db).get(prefix, |value| Ok(value.to_vec())).ok(), Some(model.get(prefix).cloned()));
            }
        }
    }
}
