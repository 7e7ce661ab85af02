//! Gives an `if` or `while` that holds host ops a twin, which takes the same path and runs those ops. The twin is
//! itself marked, so it moves to the host with the other ops of its block.

use super::Extraction;
use crate::prelude::*;
use crate::support::build::empty_if_like;
use crate::support::control_flow::DEFAULT_PARALLEL_ITERATIONS;

impl Extraction {
    pub(super) fn mirror_control_flow(&mut self, ir: &mut Ir, op: OpId) -> Result {
        let (twin, destinations) = match ir.name(op) {
            tf::IfRegion => {
                let twin = empty_if_like(ir, Point::Before(op), op, false);
                (twin, [0, 1].map(|branch| end_with_yield(ir, twin, branch, &[])))
            }
            tf::WhileRegion => self.mirror_while(ir, op),
            _ => return Ok(()),
        };
        for (region, destination) in destinations.into_iter().enumerate() {
            self.move_host_ops(ir, ir.region_body(op, region), &[destination])?;
        }
        ir.set_attr(op, "is_stateless", Attr::FALSE);
        ir.set_attr(twin, names::OUTSIDE_COMPILATION, ir.string("temp"));
        Ok(())
    }

    /// The twin carries no values: the device sends it the condition before each iteration.
    fn mirror_while(&mut self, ir: &mut Ir, op: OpId) -> (OpId, [Point; 2]) {
        let (loc, test) = (ir.loc(op), ir.body(op));
        let condition = ir.yielded(test)[0];
        let iterations = ir.int_attr(op, "parallel_iterations").unwrap_or(DEFAULT_PARALLEL_ITERATIONS);
        let twin = NewOp::new(tf::WhileRegion, loc).regions(2).attr("is_stateless", Attr::FALSE);
        let twin = ir.create(Point::Before(op), twin.attr("parallel_iterations", ir.int(iterations, Type::I64)));

        let key = ir.string(format!("while_condition_channel_{}", self.channels.next_number()));
        ir.create(
            ir.before_terminator(test),
            NewOp::new(tf::XlaSendToHost, loc).operands(&[condition]).attr("key", key),
        );
        let receive = self.channels.receive(ir, Point::End(ir.body(twin)), loc, key, &[ir.ty(condition)]);
        end_with_yield(ir, twin, 0, &[ir.result(receive, 0)]);
        (twin, [Point::Before(receive), end_with_yield(ir, twin, 1, &[])])
    }
}

/// Returns the point before the yield.
fn end_with_yield(ir: &mut Ir, op: OpId, region: usize, values: &[ValueId]) -> Point {
    Point::Before(ir.create(Point::End(ir.region_body(op, region)), NewOp::new(tf::Yield, ir.loc(op)).operands(values)))
}
