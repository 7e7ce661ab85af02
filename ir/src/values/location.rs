//! Where an op came from: its place in the input, and the `loc(...)` that it carried.

use super::{Attr, AttrData, Context};
use crate::IndexSet;

/// An op's or argument's location. New ops take that of the op they stand for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Loc {
    offset: u32,
    attr: Option<Attr>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Location {
    Unknown,
    /// A byte offset in the input. Lines are only counted if it is printed.
    Source(u32),
    /// `start` and `end` are a line and a column.
    File {
        file: Attr,
        start: (u32, u32),
        end: (u32, u32),
    },
    Name {
        name: Attr,
        child: Attr,
    },
    CallSite {
        callee: Attr,
        caller: Attr,
    },
    Fused {
        metadata: Option<Attr>,
        parts: Box<[Attr]>,
    },
}

impl Loc {
    pub const UNKNOWN: Loc = Loc { offset: u32::MAX, attr: Some(Attr::UNKNOWN_LOCATION) };
    /// The input as a whole.
    pub const FILE: Loc = Loc { offset: u32::MAX, attr: None };

    pub fn at(offset: usize) -> Loc {
        Loc { offset: offset as u32, attr: None }
    }

    pub(crate) fn with_attr(self, attr: Attr) -> Loc {
        Loc { attr: Some(attr), ..self }
    }

    pub fn offset(self) -> Option<usize> {
        (self.offset != u32::MAX).then_some(self.offset as usize)
    }

    /// The `loc(...)` that the input gave or a pass built.
    pub fn attr(self) -> Option<Attr> {
        self.attr
    }

    /// Whether MLIR would see one location, though we may know two places in the input for it.
    pub fn same_as(self, other: Loc) -> bool {
        self.attr == other.attr && (self.attr.is_some() || self.offset == other.offset)
    }
}

impl Context {
    pub fn location(&self, location: Location) -> Attr {
        self.intern_attr(AttrData::Location(location))
    }

    /// `loc` as an attribute.
    pub fn loc_attr(&self, loc: Loc) -> Attr {
        loc.attr.unwrap_or_else(|| self.location(Location::Source(loc.offset)))
    }

    /// The location of an op from `callee` that was inlined at `caller`.
    pub fn call_site(&self, callee: Loc, caller: Loc) -> Loc {
        let location = Location::CallSite { callee: self.loc_attr(callee), caller: self.loc_attr(caller) };
        callee.with_attr(self.location(location))
    }

    pub(crate) fn fuse_attrs(&self, metadata: Option<Attr>, locations: impl Iterator<Item = Attr>) -> Attr {
        let mut parts = IndexSet::default();
        for attr in locations {
            match self.attr_data(attr) {
                AttrData::Location(Location::Unknown) => {}
                AttrData::Location(Location::Fused { metadata: inner, parts: nested }) if *inner == metadata => {
                    parts.extend(nested.iter().copied());
                }
                _ => _ = parts.insert(attr),
            }
        }
        if parts.is_empty() {
            parts.insert(Attr::UNKNOWN_LOCATION);
        }
        if parts.len() == 1 && metadata.is_none() {
            return parts[0];
        }
        self.location(Location::Fused { metadata, parts: parts.into_iter().collect() })
    }
}
