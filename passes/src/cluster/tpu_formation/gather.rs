//! Moves the ops of one computation into a cluster that stands where the last of them stood.

use crate::analysis::dependents::dependents_before;
use crate::analysis::effects::SideEffects;
use crate::prelude::*;
use crate::support::wrap::{live_outs, wrap};

/// `members` are in order, and there is at least one.
pub fn gather(ir: &mut Ir, members: &[OpId], effects: &SideEffects, cx: &mut PassContext) -> Result<OpId> {
    let last = members[members.len() - 1];
    let followers = followers(ir, members, effects, cx)?;
    let (outputs, at) = (live_outs(ir, members), ir.after(last));
    let cluster = wrap(ir, at, NewOp::new(tf_device::Cluster, ir.loc(last)), members, &outputs);
    for op in followers {
        ir.move_op(op, at);
    }
    Ok(cluster)
}

/// The ops between the members that depend on one of them, and so must move behind the cluster.
fn followers(ir: &Ir, members: &[OpId], effects: &SideEffects, cx: &mut PassContext) -> Result<Vec<OpId>> {
    let block = ir.block_of(members[0]);
    let between = dependents_before(ir, members, members[members.len() - 1], effects);
    let mut depended_on: HashSet<OpId> = members.iter().copied().collect();
    let mut dependent = depended_on.clone();
    for &op in between.iter().rev() {
        let users = ir.op_users(op).filter_map(|user| ir.ancestor_in(block, user));
        if users.chain(effects.successors(op).iter().copied()).any(|later| depended_on.contains(&later)) {
            depended_on.insert(op);
        }
    }

    let mut followers = Vec::new();
    for op in between {
        let is_dependent =
            |&value: &ValueId| ir.defining_op(value).is_some_and(|producer| dependent.contains(&producer));
        let user = ir.post_order(op).find(|&inner| ir.operands(inner).iter().any(is_dependent));
        let waits_for = effects.predecessors(op).iter().find(|earlier| dependent.contains(earlier));
        match (depended_on.contains(&op), user, waits_for) {
            (_, None, None) => {}
            (false, ..) => {
                dependent.insert(op);
                followers.push(op);
            }
            (true, Some(user), _) => {
                let error = ir.error(user, "needs a result of a TPU computation that in turn needs it");
                return Err(error.hint("make it part of the computation, or mark it for outside compilation"));
            }
            (true, None, Some(&earlier)) => {
                let warning =
                    ir.warning(op, "has effects between two of a TPU computation's, and will run before both");
                cx.warn(warning.note(ir.loc(earlier), "it used to run after this"));
            }
        }
    }
    Ok(followers)
}
