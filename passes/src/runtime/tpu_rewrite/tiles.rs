//! Which cores hold which part of a tensor, and the host ops that cut it into those parts and join them again.

use gantry_ir::DYNAMIC;

use crate::prelude::*;
use crate::support::build::int_constant;
use crate::support::sharding::{Kind, Sharding, product};

/// A sharding that was checked against a tensor and a number of cores.
pub enum Layout {
    OneCore(usize),
    /// Whole, on each of so many cores.
    Replicated(usize),
    Tiled(Tiling),
}

pub struct Tiling {
    /// Each dimension that is cut, and into how many parts.
    cuts: Vec<(usize, i64)>,
    /// How many cores in a row hold each tile.
    pub copies: usize,
    /// Every core, in the row-major order of their tiles.
    cores: Vec<usize>,
}

/// The errors finish a sentence about the sharding or the value.
type Checked<T> = std::result::Result<T, String>;

impl Layout {
    pub fn of(sharding: &Sharding, shape: Option<&[i64]>, core_count: usize) -> Checked<Layout> {
        let index = |core: i64| usize::try_from(core).ok().filter(|&core| core < core_count);
        match sharding.kind() {
            Kind::Tiled if !sharding.has_manual_subgroup() => {}
            Kind::Replicated if sharding.is_replicated() => return Ok(Layout::Replicated(core_count)),
            Kind::Maximal => {
                let core = sharding.tile_devices.first().copied().and_then(index);
                return core.map(Layout::OneCore).ok_or_else(|| format!("names none of the {core_count} cores"));
            }
            _ => return Err("is not replicated, maximal or tiled".into()),
        }
        let listed = sharding.cores().unwrap_or_default();
        let cores: IndexSet<usize> = listed.iter().copied().filter_map(index).collect();
        if product(&sharding.tile_dims) != Some(core_count as i64)
            || listed.len() != core_count
            || cores.len() != core_count
        {
            return Err(format!("does not give one tile to each of the {core_count} cores"));
        }
        let cuts: Vec<_> = sharding.splits().iter().copied().enumerate().filter(|&(_, parts)| parts > 1).collect();
        match (cuts.last(), shape) {
            (None, _) if sharding.is_split() => Err("is tiled, but cuts no dimension".into()),
            (Some(&(dim, _)), Some(shape)) if dim >= shape.len() => {
                Err(format!("cuts dimension {dim} of a tensor of rank {}", shape.len()))
            }
            _ => Ok(Layout::Tiled(Tiling { cuts, copies: sharding.copies(), cores: cores.into_iter().collect() })),
        }
    }

    /// The cores that hold a part.
    pub fn cores(&self) -> impl Iterator<Item = usize> {
        let (range, listed) = match self {
            Layout::OneCore(core) => (*core..core + 1, &[][..]),
            Layout::Replicated(count) => (0..*count, &[][..]),
            Layout::Tiled(tiling) => (0..0, &tiling.cores[..]),
        };
        range.chain(listed.iter().copied())
    }

    /// The type of what each core holds of a tensor of type `whole`.
    pub fn part_type(&self, ir: &Ir, whole: Type) -> Type {
        let Layout::Tiled(tiling) = self else { return whole };
        tiling.cuts.iter().fold(whole, |ty, &(dim, parts)| resize(ir, ty, dim, |size| tile_size(size, parts)))
    }
}

impl Tiling {
    /// Each core's tile of `value`, from a tree of `tf.Split`. A static shape is padded to divide evenly.
    pub fn split(&self, ir: &mut Ir, at: Point, loc: Loc, value: ValueId) -> Checked<Vec<ValueId>> {
        let marked = ir.defining_op(value).is_some_and(|op| ir.has_attr(op, names::ICI_WEIGHT_DISTRIBUTION));
        let mark = |ir: &mut Ir, value| {
            if let Some(op) = ir.defining_op(value).filter(|_| marked) {
                ir.set_attr(op, names::ICI_WEIGHT_DISTRIBUTION, Attr::TRUE);
            }
            value
        };
        let (whole, mut tiles) = (ir.ty(value), vec![value]);
        for &(dim, parts) in &self.cuts {
            let padding = ir.shape(whole).map_or(0, |shape| padding(shape[dim], parts));
            if padding > 0 && ir.static_shape(whole).is_none() {
                return Err(format!("is too dynamic to pad, but dimension {dim} does not divide into {parts} parts"));
            }
            for mut tile in std::mem::take(&mut tiles) {
                if padding > 0 {
                    tile = pad(ir, at, loc, tile, dim, padding);
                    mark(ir, tile);
                }
                let axis = int_constant(ir, at, loc, &[], Type::I32, &[dim as i64]);
                let results = vec![resize(ir, ir.ty(tile), dim, |size| size / parts); parts as usize];
                let split = NewOp::new(tf::Split, loc).operands(&[mark(ir, axis), tile]).results(&results);
                let split = ir.create(at, split.attr("num_split", ir.int(parts, Type::I32)));
                mark(ir, ir.result(split, 0));
                tiles.extend(ir.results(split));
            }
        }
        Ok(tiles.into_iter().flat_map(|tile| std::iter::repeat_n(tile, self.copies)).collect())
    }

    /// The tensor of type `whole` that each core's tile belongs to, from a tree of `tf.Concat`.
    pub fn join(&self, ir: &mut Ir, at: Point, loc: Loc, tiles: &[ValueId], whole: Type) -> ValueId {
        let mut tiles: Vec<ValueId> = tiles.iter().copied().step_by(self.copies).collect();
        for &(dim, parts) in self.cuts.iter().rev() {
            let concat = |row: &[ValueId]| {
                let axis = int_constant(ir, at, loc, &[], Type::I32, &[dim as i64]);
                let ty = resize(ir, ir.ty(row[0]), dim, |size| size.saturating_mul(parts));
                ir.create_value(at, NewOp::new(tf::Concat, loc).operands(&[axis]).operands(row).results(&[ty]))
            };
            tiles = tiles.chunks(parts as usize).map(concat).collect();
        }
        let padded = |shape: &&[i64]| self.cuts.iter().any(|&(dim, parts)| padding(shape[dim], parts) > 0);
        let Some(shape) = ir.shape(whole).filter(padded).map(<[i64]>::to_vec) else { return tiles[0] };
        // A size of -1, which is how a dynamic dimension is stored, takes the whole dimension.
        let rank = [shape.len() as i64];
        let begin = int_constant(ir, at, loc, &rank, Type::I64, &[0]);
        let size = int_constant(ir, at, loc, &rank, Type::I64, &shape);
        ir.create_value(at, NewOp::new(tf::Slice, loc).operands(&[tiles[0], begin, size]).results(&[whole]))
    }
}

fn tile_size(size: i64, parts: i64) -> i64 {
    size / parts + i64::from(size % parts > 0)
}

/// What a dimension lacks to divide evenly.
fn padding(size: i64, parts: i64) -> i64 {
    if size == DYNAMIC { 0 } else { (-size).rem_euclid(parts) }
}

fn pad(ir: &mut Ir, at: Point, loc: Loc, value: ValueId, dim: usize, padding: i64) -> ValueId {
    let rank = ir.rank(ir.ty(value)).unwrap_or(0);
    let mut edges = vec![0; 2 * rank];
    edges[2 * dim + 1] = padding;
    let edges = int_constant(ir, at, loc, &[rank as i64, 2], Type::I64, &edges);
    let ty = resize(ir, ir.ty(value), dim, |size| size.saturating_add(padding));
    ir.create_value(at, NewOp::new(tf::Pad, loc).operands(&[value, edges]).results(&[ty]))
}

/// `ty` with one dimension changed, if its size is known.
fn resize(ir: &Ir, ty: Type, dim: usize, change: impl FnOnce(i64) -> i64) -> Type {
    let Some(mut shape) = ir.shape(ty).filter(|shape| shape[dim] != DYNAMIC).map(<[i64]>::to_vec) else { return ty };
    shape[dim] = change(shape[dim]);
    ir.tensor(&shape, ir.element(ty))
}
