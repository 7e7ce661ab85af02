//! Shares out a server's sessions, so that no identity can take them all.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;

pub struct Places {
    total: usize,
    /// By identity.
    held: Mutex<HashMap<String, usize>>,
}

/// The right to run one session, which dropping gives back.
pub struct Place {
    places: Arc<Places>,
    identity: String,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum NoPlace {
    #[error("the server is full, at {0} sessions")]
    Full(usize),
    #[error("{identity} has {own} of the {total} sessions that this server runs at once; the rest are kept for others")]
    ShareTaken { identity: String, own: usize, total: usize },
}

impl Places {
    pub fn new(total: usize) -> Arc<Self> {
        Arc::new(Self { total, held: Mutex::default() })
    }

    /// An identity may have three quarters of the places that others do not hold, and any free place as its first.
    pub fn take(self: &Arc<Self>, identity: &str) -> Result<Place, NoPlace> {
        let mut held = self.held.lock();
        let free = self.total.saturating_sub(held.values().sum());
        let own = held.get(identity).copied().unwrap_or(0);
        match free {
            0 => Err(NoPlace::Full(self.total)),
            _ if own > 0 && free <= (own + free).div_ceil(4) => {
                Err(NoPlace::ShareTaken { identity: identity.into(), own, total: self.total })
            }
            _ => Ok(self.grant(&mut held, identity)),
        }
    }

    /// For a session that an earlier server accepted, which runs even if the limit has been lowered.
    pub fn take_back(self: &Arc<Self>, identity: &str) -> Place {
        self.grant(&mut self.held.lock(), identity)
    }

    fn grant(self: &Arc<Self>, held: &mut HashMap<String, usize>, identity: &str) -> Place {
        *held.entry(identity.into()).or_default() += 1;
        Place { places: self.clone(), identity: identity.into() }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut held = self.places.held.lock();
        held.entry(self.identity.clone()).and_modify(|own| *own -= 1);
        held.retain(|_, own| *own > 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn take_all(places: &Arc<Places>, identity: &str) -> Vec<Place> {
        std::iter::from_fn(|| places.take(identity).ok()).collect()
    }

    #[test]
    fn each_greedy_identity_leaves_a_quarter_of_what_it_found() {
        let places = Places::new(512);
        let taken = ["a", "b", "c", "d", "e", "f", "g"].map(|identity| take_all(&places, identity));
        assert_eq!(taken.each_ref().map(Vec::len), [384, 96, 24, 6, 1, 1, 0]);
        assert_eq!(places.take("g").err(), Some(NoPlace::Full(512)));
        drop(taken);
        assert_eq!(take_all(&places, "g").len(), 384);
    }

    #[test]
    fn resumed_sessions_count_even_past_the_limit() {
        let places = Places::new(2);
        let mut resumed = Vec::from(["a"; 3].map(|identity| places.take_back(identity)));
        assert_eq!(places.take("b").err(), Some(NoPlace::Full(2)));
        resumed.truncate(1);
        assert_eq!(places.take("a").err(), Some(NoPlace::ShareTaken { identity: "a".into(), own: 1, total: 2 }));
        assert!(places.take("b").is_ok());
    }
}
