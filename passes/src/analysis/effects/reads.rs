//! Every read that a later write has to follow. TensorFlow remembers only the last once a branch begins or ends.

use super::history::Path;
use super::touches::{READS, Touches, WRITES};
use crate::analysis::aliases::ResourceId;
use crate::prelude::*;

#[derive(Default)]
pub struct Reads(HashMap<ResourceId, Vec<(OpId, Path)>>);

impl Reads {
    /// Records what `op` reads, and adds the reads of what it writes to `earlier`, in no order. An op with unknown
    /// effects, such as a print, can write a variable only if it `has_unknown_handle`.
    pub fn add(&mut self, op: OpId, touches: &Touches, path: &Path, has_unknown_handle: bool, earlier: &mut Vec<OpId>) {
        let mut follow = |reads: &mut Vec<(OpId, Path)>, stands_for_them: bool| {
            earlier.extend(reads.iter().filter(|(_, other)| !are_parallel(path, other)).map(|&(read, _)| read));
            // A sibling of the writer's branch has yet to follow the reads before that branch.
            reads.retain(|(_, other)| !(stands_for_them && other.starts_with(path)));
        };
        for &(id, ways) in touches.all() {
            match id {
                _ if ways == READS => self.0.entry(id).or_default().push((op, path.clone())),
                _ if ways & WRITES == 0 => {}
                ResourceId::Unknown if has_unknown_handle => self.0.values_mut().for_each(|reads| follow(reads, true)),
                ResourceId::Unknown | ResourceId::Channel(_) | ResourceId::Private(_) => {}
                ResourceId::State(_) => self.0.get_mut(&id).into_iter().for_each(|reads| follow(reads, true)),
                _ => {
                    self.0.get_mut(&id).into_iter().for_each(|reads| follow(reads, true));
                    self.0.get_mut(&ResourceId::Unknown).into_iter().for_each(|reads| follow(reads, false));
                }
            }
        }
    }
}

/// Whether the paths part at two branches of one group.
fn are_parallel(a: &Path, b: &Path) -> bool {
    a.iter().zip(b).find(|(a, b)| a != b).is_some_and(|(a, b)| a.0 == b.0)
}
