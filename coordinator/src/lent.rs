//! The inputs of a client in this very process, which it need not upload.

use std::{collections::HashMap, sync::Arc};

use bytes::Bytes;
use gantry_schema::Digest;
use parking_lot::Mutex;

#[derive(Clone, Default)]
pub struct LentInputs(Arc<Mutex<HashMap<Digest, Bytes>>>);

impl LentInputs {
    /// Takes the place of those lent before. Each digest must be that of its bytes.
    pub fn lend(&self, inputs: impl IntoIterator<Item = (Digest, Bytes)>) {
        *self.0.lock() = inputs.into_iter().collect();
    }

    pub fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }

    pub(crate) fn get(&self, digest: Digest) -> Option<Bytes> {
        self.0.lock().get(&digest).cloned()
    }
}
