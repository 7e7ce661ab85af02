//! The order in which LLVM's hash tables list their keys.
//!
//! TensorFlow walks such tables to make launches, and to lift a function's arguments. The order means nothing, but it
//! depends only on the keys and it shows in the program, so we follow it.

use xxhash_rust::xxh3::xxh3_64;

use crate::prelude::*;

/// The order in which a `StringMap` lists the distinct `strings` after they were inserted in this order.
pub fn string_map_order(ir: &Ir, strings: impl Iterator<Item = Attr>) -> Vec<Attr> {
    let mut table =
        Table { slots: vec![None; 16], hash: |text| xxh3_64(ir.as_bytes(text).unwrap_or_default()) as usize };
    for (count, text) in (1..).zip(strings) {
        table.insert(text);
        if count * 4 > table.slots.len() * 3 {
            table.grow(table.slots.len() * 2);
        }
    }
    table.slots.into_iter().flatten().collect()
}

/// The order in which a `SmallDenseMap` lists the distinct `keys` after they were inserted in this order.
pub fn dense_map_order(keys: impl IntoIterator<Item = usize>) -> Vec<usize> {
    let mut table = Table { slots: vec![None; 4], hash: |key| key * 37 };
    for (count, key) in (1..).zip(keys) {
        if count * 4 >= table.slots.len() * 3 {
            table.grow((table.slots.len() * 2).max(64));
        }
        table.insert(key);
    }
    table.slots.into_iter().flatten().collect()
}

struct Table<K, H> {
    slots: Vec<Option<K>>,
    hash: H,
}

impl<K: Copy, H: Fn(K) -> usize> Table<K, H> {
    fn insert(&mut self, key: K) {
        let (mut slot, mut step) = ((self.hash)(key) % self.slots.len(), 0);
        while self.slots[slot].is_some() {
            step += 1;
            slot = (slot + step) % self.slots.len();
        }
        self.slots[slot] = Some(key);
    }

    fn grow(&mut self, size: usize) {
        std::mem::replace(&mut self.slots, vec![None; size]).into_iter().flatten().for_each(|key| self.insert(key));
    }
}
