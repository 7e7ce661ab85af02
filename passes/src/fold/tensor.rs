//! A small constant, decoded for computing with.

use gantry_ir::{AttrData, DYNAMIC, Dense, FloatKind, Signedness, TypeData};
use smallvec::{SmallVec, smallvec};

use crate::prelude::*;

/// The most elements that are ever written out. A splat can be of any size.
pub const MAX_ELEMENTS: usize = 1 << 16;
/// TensorFlow's own limit. It also keeps a size from becoming the rank of a huge shape.
pub const MAX_RANK: usize = 254;
/// Every integer below this is an `f64`.
pub const EXACT_IN_F64: f64 = (1u64 << 53) as f64;

pub type Dims = SmallVec<[i64; 4]>;

/// One element. Booleans are integers, and a float is never NaN, whose bits vary by processor.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cell {
    Int(i64),
    Float(f64),
    Text(Attr),
}

impl Cell {
    pub fn int(self) -> Option<i64> {
        if let Cell::Int(value) = self { Some(value) } else { None }
    }

    pub fn float(self) -> Option<f64> {
        if let Cell::Float(value) = self { Some(value) } else { None }
    }

    /// A whole number as an element of a numeric type.
    pub fn number(ir: &Ir, element: Type, value: i64) -> Option<Cell> {
        bit_width(ir, element)?;
        Some(if float_kind(ir, element).is_some() { Cell::Float(value as f64) } else { Cell::Int(value) })
    }
}

#[derive(Clone, Debug)]
pub struct Tensor {
    pub shape: Dims,
    pub element: Type,
    /// In row-major order; only one for a splat.
    cells: SmallVec<[Cell; 2]>,
}

impl Tensor {
    pub fn splat(shape: &[i64], element: Type, cell: Cell) -> Option<Tensor> {
        let cells = if count(shape)? == 0 { smallvec![] } else { smallvec![cell] };
        Some(Tensor { shape: shape.into(), element, cells })
    }

    pub fn new(shape: &[i64], element: Type, cells: impl IntoIterator<Item = Cell>) -> Option<Tensor> {
        let cells: SmallVec<_> = cells.into_iter().collect();
        (count(shape)? == cells.len()).then(|| Tensor { shape: shape.into(), element, cells })
    }

    pub fn vector(element: Type, values: &[i64]) -> Option<Tensor> {
        Tensor::new(&[values.len() as i64], element, values.iter().copied().map(Cell::Int))
    }

    /// Asks `cell` for the element at each index.
    pub fn build(shape: &[i64], element: Type, mut cell: impl FnMut(&[i64]) -> Option<Cell>) -> Option<Tensor> {
        let count = count(shape).filter(|&count| count <= MAX_ELEMENTS)?;
        let (mut cells, mut index) = (SmallVec::with_capacity(count), Dims::from_elem(0, shape.len()));
        for _ in 0..count {
            cells.push(cell(&index)?);
            for (position, &size) in index.iter_mut().zip(shape).rev() {
                *position = (*position + 1) % size;
                if *position != 0 {
                    break;
                }
            }
        }
        Some(Tensor { shape: shape.into(), element, cells })
    }

    pub fn read(ir: &Ir, constant: Attr) -> Option<Tensor> {
        let AttrData::Dense { ty, data } = ir.attr_data(constant) else { return None };
        let (shape, element) = (ir.static_shape(*ty)?, ir.element(*ty));
        let count = count(shape)?;
        if count > MAX_ELEMENTS && !ir.is_splat(constant) {
            return None;
        }
        let mut cells: SmallVec<[Cell; 2]> = if let Dense::Strings(strings) = data {
            strings.iter().filter(|_| element == Type::STRING).map(|text| Cell::Text(ir.string(text))).collect()
        } else {
            bit_width(ir, element)?;
            match (float_kind(ir, element), ir.splat_value(constant)) {
                (Some(_), Some(value)) => smallvec![Cell::Float(value)],
                (Some(_), None) => ir.as_floats(constant)?.into_iter().map(Cell::Float).collect(),
                (None, Some(value)) if value.abs() < EXACT_IN_F64 => smallvec![Cell::Int(value as i64)],
                (None, _) => ir.as_ints(constant)?.into_iter().map(Cell::Int).collect(),
            }
        };
        cells.truncate(count);
        let unsigned = matches!(ir.type_data(element), TypeData::Int { sign: Signedness::Unsigned, .. });
        let faithful = |cell: &Cell| match *cell {
            Cell::Int(value) => !unsigned || value >= 0,
            Cell::Float(value) => !value.is_nan(),
            Cell::Text(_) => true,
        };
        let complete = cells.len() == count || cells.len() == 1;
        (complete && cells.iter().all(faithful)).then(|| Tensor { shape: shape.into(), element, cells })
    }

    /// Integers wrap to the element type and floats round to it.
    pub fn write(&self, ir: &Ir) -> Option<Attr> {
        let (ty, cells) = (ir.tensor(&self.shape, self.element), self.cells.iter());
        if self.element == Type::STRING {
            let text = |cell: &Cell| if let Cell::Text(text) = *cell { ir.as_bytes(text).map(Box::from) } else { None };
            return ir.dense_strings(ty, cells.map(text).collect::<Option<_>>()?);
        }
        bit_width(ir, self.element)?;
        if float_kind(ir, self.element).is_some() {
            let number = |cell: &Cell| cell.float().filter(|value| !value.is_nan());
            ir.dense_floats(ty, &cells.map(number).collect::<Option<SmallVec<[f64; 4]>>>()?)
        } else {
            ir.dense_ints(ty, &cells.map(|cell| cell.int()).collect::<Option<Dims>>()?)
        }
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    pub fn count(&self) -> usize {
        count(&self.shape).unwrap_or_default()
    }

    /// The one element that fills the tensor, if it is stored as such.
    pub fn uniform(&self) -> Option<Cell> {
        if let [cell] = self.cells[..] { Some(cell) } else { None }
    }

    /// The element of a tensor that has just one.
    pub fn single(&self) -> Option<Cell> {
        self.uniform().filter(|_| self.count() == 1)
    }

    pub fn scalar(&self) -> Option<Cell> {
        self.uniform().filter(|_| self.rank() == 0)
    }

    /// Every element, in order.
    pub fn cells(&self) -> Option<impl Iterator<Item = Cell>> {
        let count = self.count();
        (count <= MAX_ELEMENTS).then(|| self.cells.iter().copied().cycle().take(count))
    }

    pub fn ints(&self) -> Option<Dims> {
        self.cells()?.map(Cell::int).collect()
    }

    /// The integers of a vector, such as a shape.
    pub fn list(&self) -> Option<Dims> {
        self.ints().filter(|_| self.rank() == 1)
    }

    /// `None` if `index` is out of bounds.
    pub fn get(&self, index: &[i64]) -> Option<Cell> {
        let step = |offset: i64, (&at, &size): (&i64, &i64)| (0..size).contains(&at).then(|| offset * size + at);
        let offset = index.iter().zip(&self.shape).try_fold(0, step).filter(|_| index.len() == self.rank())?;
        self.uniform().or_else(|| self.cells.get(offset as usize).copied())
    }

    /// The element at `index` of a tensor that this one is broadcast to.
    pub fn get_broadcast(&self, index: &[i64]) -> Option<Cell> {
        let trailing = &index[index.len().checked_sub(self.rank())?..];
        self.uniform().or_else(|| {
            self.get(&trailing.iter().zip(&self.shape).map(|(&at, &size)| at.min(size - 1)).collect::<Dims>())
        })
    }

    pub fn reshaped(&self, shape: &[i64]) -> Option<Tensor> {
        (count(shape)? == self.count()).then(|| Tensor { shape: shape.into(), ..self.clone() })
    }

    /// A tensor of this one's elements. `source` says where each comes from, and must stay in bounds.
    pub fn rearranged(&self, shape: &[i64], source: impl Fn(&[i64]) -> Dims) -> Option<Tensor> {
        match self.uniform() {
            Some(cell) => Tensor::splat(shape, self.element, cell),
            None => Tensor::build(shape, self.element, |index| self.get(&source(index))),
        }
    }

    /// The position of `axis`, which may count from the end.
    pub fn axis(&self, axis: i64) -> Option<usize> {
        position(axis, self.rank())
    }
}

/// The position of `axis` among `rank`, where a negative one counts from the end.
pub fn position(axis: i64, rank: usize) -> Option<usize> {
    usize::try_from(if axis < 0 { axis + rank as i64 } else { axis }).ok().filter(|&axis| axis < rank)
}

/// The number of elements. `None` unless it is a shape that a tensor can have.
pub fn count(shape: &[i64]) -> Option<usize> {
    let nonzero = shape.iter().try_fold(1i64, |count, &size| count.checked_mul(size.max(1)).filter(|_| size >= 0))?;
    (shape.len() <= MAX_RANK).then_some(if shape.contains(&0) { 0 } else { nonzero as usize })
}

/// The shape to which two others broadcast. They may have dynamic dimensions.
pub fn broadcast_shapes(a: &[i64], b: &[i64]) -> Option<Vec<i64>> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut shape = long.to_vec();
    for (size, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        *size = match (*size, other) {
            (size, 1) | (1, size) => size,
            (size, DYNAMIC) | (DYNAMIC, size) => size,
            (size, other) if size == other => size,
            _ => return None,
        };
    }
    Some(shape)
}

/// The width of an integer or float type that the evaluator can compute in.
pub fn bit_width(ir: &Ir, element: Type) -> Option<u32> {
    match *ir.type_data(element) {
        TypeData::Int { width: width @ (1 | 8 | 16 | 32 | 64), .. } => Some(width),
        TypeData::Float(kind @ (FloatKind::F16 | FloatKind::BF16 | FloatKind::F32 | FloatKind::F64)) => {
            Some(kind.width())
        }
        _ => None,
    }
}

pub fn float_kind(ir: &Ir, element: Type) -> Option<FloatKind> {
    if let TypeData::Float(kind) = *ir.type_data(element) { Some(kind) } else { None }
}

/// The nearest value of a float type. An `f64` has enough spare bits that one `+`, `-`, `*`, `/` or square root in it,
/// followed by this, gives the correctly rounded result.
pub fn round(ir: &Ir, element: Type, value: f64) -> f64 {
    float_kind(ir, element).map_or(value, |kind| kind.to_f64(kind.encode(value)))
}
