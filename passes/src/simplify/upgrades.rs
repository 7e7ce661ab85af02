//! Replaces old `tf` ops with their newest versions, which are the ones that XLA lowers.

use gantry_ir::TypeData;

use super::rewriter::Rewriter;
use crate::prelude::*;

pub(super) fn upgrade(rw: &mut Rewriter, op: OpId) -> Option<()> {
    let (name, upgrade) = (rw.ir.name(op), rule(rw.ir.name(op))?);
    let mut upgrading = Upgrading { operands: rw.ir.operands(op).to_vec(), rw, op };
    let new = upgrade(&mut upgrading).filter(|&new| new != name)?;
    upgrading.rw.morph(op, new, &upgrading.operands)
}

struct Upgrading<'a, 'b> {
    rw: &'a mut Rewriter<'b>,
    op: OpId,
    operands: Vec<ValueId>,
}

/// Gives the op what its new version needs, and names that version.
type Rule = fn(&mut Upgrading) -> Option<OpName>;

fn rule(name: OpName) -> Option<Rule> {
    Some(match name {
        // Only the old op joins strings.
        tf::Add => |up| (!matches!(up.rw.ir.type_data(up.element(0)), TypeData::Tf(_))).then_some(tf::AddV2),
        tf::BatchMatMul | tf::BatchMatMulV2 => batch_mat_mul,
        tf::BatchToSpace => |up| {
            up.insert(1, &[2], Type::I64, up.rw.ir.int_attr(up.op, "block_size").filter(|_| up.rank(0) == Some(4))?)?;
            Some(tf::BatchToSpaceND)
        },
        tf::BiasAddV1 => |up| up.with_text("data_format", "NHWC", tf::BiasAdd),
        tf::Concat => |up| {
            up.operands.rotate_left(1);
            Some(tf::ConcatV2)
        },
        tf::FusedBatchNorm => |up| up.with_result(up.rw.ir.unranked(Type::F32), tf::FusedBatchNormV3),
        tf::Gather => |up| {
            up.insert(2, &[], Type::I32, 0)?;
            up.with_attr("batch_dims", up.rw.ir.int(0, Type::I64), tf::GatherV2)
        },
        tf::MatrixDiag => |up| {
            up.insert(1, &[], up.element(0), 0)?;
            [-1, -1, 0].into_iter().try_for_each(|value| up.insert(1, &[], Type::I32, value))?;
            up.with_text("align", "RIGHT_LEFT", tf::MatrixDiagV3)
        },
        tf::MatrixSetDiag => |up| {
            up.insert(2, &[], Type::I32, 0)?;
            up.with_text("align", "RIGHT_LEFT", tf::MatrixSetDiagV3)
        },
        tf::MatrixSetDiagV2 => |up| up.with_text("align", "LEFT_LEFT", tf::MatrixSetDiagV3),
        tf::NonMaxSuppressionV3 => |up| up.with_result(up.rw.ir.tensor(&[], Type::I32), tf::NonMaxSuppressionV4),
        tf::QuantizeAndDequantizeV2 => |_| Some(tf::QuantizeAndDequantizeV4),
        tf::Variable => |_| Some(tf::VariableV2),
        tf::XlaConv => |up| up.with_attr("batch_group_count", up.rw.ir.int(1, Type::I64), tf::XlaConvV2),
        tf::XlaReduce | tf::XlaVariadicReduce => |up| {
            let sizes = up.rw.ir.segment_sizes(&[up.operands.len() / 2; 2]);
            up.with_attr(names::OPERAND_SEGMENTS, sizes, tf::XlaVariadicReduceV2)
        },
        _ => return None,
    })
}

impl Upgrading<'_, '_> {
    fn element(&self, operand: usize) -> Type {
        self.rw.ir.element(self.rw.ir.ty(self.operands[operand]))
    }

    fn rank(&self, operand: usize) -> Option<usize> {
        self.rw.ir.rank(self.rw.ir.ty(self.operands[operand]))
    }

    /// Adds a constant operand.
    fn insert(&mut self, index: usize, shape: &[i64], element: Type, value: i64) -> Option<()> {
        let constant = self.rw.ir.dense_ints(self.rw.ir.tensor(shape, element), &[value])?;
        self.operands.insert(index, self.rw.constant(self.op, constant));
        Some(())
    }

    fn with_attr(&mut self, attr: &str, value: Attr, name: OpName) -> Option<OpName> {
        self.rw.ir.set_attr(self.op, attr, value);
        Some(name)
    }

    fn with_text(&mut self, attr: &str, text: &str, name: OpName) -> Option<OpName> {
        self.with_attr(attr, self.rw.ir.string(text), name)
    }

    fn with_result(&mut self, ty: Type, name: OpName) -> Option<OpName> {
        self.rw.ir.push_result(self.op, ty);
        Some(name)
    }
}

fn batch_mat_mul(up: &mut Upgrading) -> Option<OpName> {
    // An adjoint is a transpose only for real numbers.
    let real = !matches!(up.rw.ir.type_data(up.element(0)), TypeData::Complex(_));
    if real && up.rank(0) == Some(2) && up.rank(1) == Some(2) {
        for (old, new) in
            [("adj_x", "transpose_a"), ("adj_y", "transpose_b"), ("grad_x", "grad_a"), ("grad_y", "grad_b")]
        {
            up.rw.ir.set_attr(up.op, new, Attr::bool(up.rw.ir.flag(up.op, old)));
        }
        return Some(tf::MatMul);
    }
    // The new version broadcasts batches, which would hide an error that only shows at run time.
    up.operands.iter().all(|&value| up.rw.ir.static_shape(up.rw.ir.ty(value)).is_some()).then_some(tf::BatchMatMulV2)
}
