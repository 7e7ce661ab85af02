//! Partly known shapes, and arithmetic on sizes that may be unknown. `None` always means a contradiction.

use gantry_ir::Type;
use smallvec::SmallVec;

use crate::fold::{MAX_RANK, position};

pub const UNKNOWN: i64 = gantry_ir::DYNAMIC;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Shape {
    dims: Option<SmallVec<[i64; 6]>>,
    /// What a resource or variant of this shape holds.
    held: Option<Type>,
}

impl Shape {
    pub const UNRANKED: Shape = Shape { dims: None, held: None };

    pub fn new(dims: Option<&[i64]>) -> Shape {
        Shape { dims: dims.map(SmallVec::from_slice), held: None }
    }

    pub fn of(dims: impl IntoIterator<Item = i64>) -> Shape {
        Shape { dims: Some(dims.into_iter().collect()), held: None }
    }

    /// Unknown sizes only. A rank that is itself unknown or impossible gives an unranked shape.
    pub fn of_rank(rank: i64) -> Shape {
        let rank = usize::try_from(rank).ok().filter(|&rank| rank <= MAX_RANK);
        rank.map_or(Shape::UNRANKED, |rank| Shape::of(std::iter::repeat_n(UNKNOWN, rank)))
    }

    pub fn holding(self, held: Option<Type>) -> Shape {
        Shape { held, ..self }
    }

    pub fn held(&self) -> Option<Type> {
        self.held
    }

    pub fn dims(&self) -> Option<&[i64]> {
        self.dims.as_deref()
    }

    /// An attribute or a constant can ask for a negative size.
    pub fn is_valid(&self) -> bool {
        self.dims().unwrap_or_default().iter().all(|&size| size >= UNKNOWN)
    }

    pub fn rank(&self) -> i64 {
        self.dims().map_or(UNKNOWN, |dims| dims.len() as i64)
    }

    /// The position of an axis, which counts from the end if negative.
    pub fn axis(&self, axis: i64) -> Option<usize> {
        position(axis, self.dims()?.len())
    }

    pub fn dim(&self, axis: i64) -> i64 {
        self.dims().zip(self.axis(axis)).map_or(UNKNOWN, |(dims, at)| dims[at])
    }

    pub fn count(&self) -> i64 {
        self.dims().map_or(UNKNOWN, |dims| dims.iter().copied().fold(1, mul))
    }

    pub fn ranked(self, rank: i64) -> Option<Shape> {
        self.merge(&Shape::of_rank(rank))
    }

    pub fn merge(mut self, other: &Shape) -> Option<Shape> {
        match (&mut self.dims, other.dims()) {
            (Some(dims), Some(other)) if dims.len() != other.len() => return None,
            (Some(dims), Some(other)) => {
                for (size, &other) in dims.iter_mut().zip(other) {
                    *size = merge(*size, other)?;
                }
            }
            (dims, _) => *dims = dims.take().or_else(|| other.dims.clone()),
        }
        Some(self)
    }

    /// Changes the size of one axis. An unranked shape stays as it is.
    pub fn map(mut self, axis: i64, change: impl FnOnce(i64) -> Option<i64>) -> Option<Shape> {
        let at = self.axis(axis);
        if let Some(dims) = &mut self.dims {
            dims[at?] = change(dims[at?])?;
        }
        Some(self)
    }

    pub fn with(self, axis: i64, size: i64) -> Option<Shape> {
        self.map(axis, |_| Some(size))
    }

    /// Changes the size of every axis.
    pub fn map_all(&self, mut change: impl FnMut(usize, i64) -> Option<i64>) -> Option<Shape> {
        let Some(dims) = self.dims() else { return Some(Shape::UNRANKED) };
        let dims = dims.iter().enumerate().map(|(axis, &size)| change(axis, size)).collect::<Option<_>>()?;
        Some(Shape { dims: Some(dims), held: None })
    }

    /// Adds an axis, which becomes number `axis` of the result.
    pub fn insert(mut self, axis: i64, size: i64) -> Option<Shape> {
        if let Some(dims) = &mut self.dims {
            dims.insert(position(axis, dims.len() + 1)?, size);
        }
        Some(self)
    }

    pub fn remove(mut self, axis: i64) -> Option<Shape> {
        let at = self.axis(axis);
        if let Some(dims) = &mut self.dims {
            dims.remove(at?);
        }
        Some(self)
    }

    /// Python's `[:end]`.
    pub fn head(&self, end: i64) -> Option<Shape> {
        self.split(end).map(|[head, _]| Shape::new(head))
    }

    /// Python's `[start:]`.
    pub fn tail(&self, start: i64) -> Option<Shape> {
        self.split(start).map(|[_, tail]| Shape::new(tail))
    }

    fn split(&self, at: i64) -> Option<[Option<&[i64]>; 2]> {
        let Some(dims) = self.dims() else { return Some([None, None]) };
        let at = usize::try_from(if at < 0 { at + dims.len() as i64 } else { at }).ok()?;
        dims.split_at_checked(at).map(|(head, tail)| [Some(head), Some(tail)])
    }

    /// These axes, then those of `other`.
    pub fn then(&self, other: &Shape) -> Shape {
        self.dims().zip(other.dims()).map_or(Shape::UNRANKED, |(a, b)| Shape::of(a.iter().chain(b).copied()))
    }

    /// NumPy's broadcasting.
    pub fn broadcast(&self, other: &Shape) -> Option<Shape> {
        let (Some(a), Some(b)) = (self.dims(), other.dims()) else { return Some(Shape::UNRANKED) };
        let (long, short) = if a.len() < b.len() { (b, a) } else { (a, b) };
        let mut dims = SmallVec::<[i64; 6]>::from_slice(long);
        for (size, &other) in dims.iter_mut().rev().zip(short.iter().rev()) {
            *size = match (*size, other) {
                (1, size) | (size, 1) => size,
                (0, UNKNOWN) | (UNKNOWN, 0) => UNKNOWN,
                (a, b) => merge(a, b)?,
            };
        }
        Some(Shape { dims: Some(dims), held: None })
    }
}

/// A size that is both `a` and `b`.
pub fn merge(a: i64, b: i64) -> Option<i64> {
    (a == b || a == UNKNOWN || b == UNKNOWN).then_some(if a == UNKNOWN { b } else { a })
}

pub fn add(a: i64, b: i64) -> i64 {
    a.checked_add(b).filter(|_| a >= 0 && b >= 0).unwrap_or(UNKNOWN)
}

pub fn sub(a: i64, b: i64) -> Option<i64> {
    if a < 0 || b < 0 { Some(UNKNOWN) } else { (a >= b).then_some(a - b) }
}

pub fn mul(a: i64, b: i64) -> i64 {
    a.checked_mul(b).filter(|&product| product == 0 || (a > 0 && b > 0)).unwrap_or(UNKNOWN)
}

/// Division that must leave no remainder.
pub fn div(a: i64, b: i64) -> Option<i64> {
    if a < 0 || b < 0 { Some(UNKNOWN) } else { (a.checked_rem(b)? == 0).then(|| a / b) }
}
