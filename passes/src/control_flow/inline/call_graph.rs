//! Who calls whom, and how many references keep each private function alive.

use petgraph::graph::{DiGraph, NodeIndex};

use crate::analysis::callees::functions_run_by;
use crate::prelude::*;
use crate::support::stack;

pub struct CallGraph {
    /// The functions with a body, in order.
    functions: IndexSet<OpId>,
    /// Callers and callees as they were before any inlining.
    edges: IndexSet<(OpId, OpId)>,
    /// Only for the functions that nothing outside can refer to.
    uses: HashMap<OpId, isize>,
}

pub fn calls_in(ir: &Ir, function: OpId) -> impl Iterator<Item = OpId> {
    ir.pre_order(function).filter(|&op| ir.has_trait(op, Trait::Call))
}

/// The callee, if it has a body and is in the same module.
pub fn callee_of(ir: &Ir, call: OpId) -> Option<OpId> {
    let callee = (*functions_run_by(ir, call).first()?)?;
    (ir.has_body(callee) && ir.parent(callee) == ir.enclosing(call, builtin::Module)).then_some(callee)
}

impl CallGraph {
    pub fn of(ir: &Ir, module: OpId) -> CallGraph {
        let (functions, edges, uses) = Default::default();
        let mut graph = CallGraph { functions, edges, uses };
        graph.add_functions(ir, module);
        if !graph.uses.is_empty() {
            graph.count_uses(ir, module, 1);
        }
        graph
    }

    fn add_functions(&mut self, ir: &Ir, module: OpId) {
        for op in ir.child_blocks(module).flat_map(|block| ir.ops(block)) {
            if ir.name(op) == builtin::Module {
                self.add_functions(ir, op);
            } else if ir.name(op) == func::Func && ir.has_body(op) {
                self.functions.insert(op);
                self.edges.extend(calls_in(ir, op).filter_map(|call| Some((op, callee_of(ir, call)?))));
                let visibility = ir.str_attr(op, "sym_visibility");
                if visibility == Some("private") || (visibility == Some("nested") && module == ir.module()) {
                    self.uses.insert(op, 0);
                }
            }
        }
    }

    /// Whether there is no call to inline and no function to erase.
    pub fn is_trivial(&self) -> bool {
        self.edges.is_empty() && !self.uses.values().any(|&uses| uses == 0)
    }

    /// Groups of functions that call each other, callees first.
    pub fn groups(&self) -> Vec<Vec<OpId>> {
        let mut graph = DiGraph::<(), ()>::new();
        self.functions.iter().for_each(|_| _ = graph.add_node(()));
        let node = |function| self.functions.get_index_of(function).map(NodeIndex::new);
        // The graph gives a node's newest edge first.
        graph.extend_with_edges(self.edges.iter().rev().filter_map(|(caller, callee)| node(caller).zip(node(callee))));
        let groups = stack::for_search(graph.node_count(), || petgraph::algo::tarjan_scc(&graph)).into_iter();
        groups.map(|group| group.into_iter().map(|node| self.functions[node.index()]).collect()).collect()
    }

    /// The length of the longest chain of calls below each function that makes any. Recursion adds nothing.
    pub fn heights(&self, groups: &[Vec<OpId>]) -> HashMap<OpId, usize> {
        let rank: HashMap<OpId, usize> =
            (0..).zip(groups).flat_map(|(rank, group)| group.iter().map(move |&op| (op, rank))).collect();
        let mut edges: Vec<_> =
            self.edges.iter().filter(|(caller, callee)| rank.get(caller) != rank.get(callee)).collect();
        edges.sort_by_key(|(caller, _)| rank[caller]);
        let mut heights = HashMap::default();
        for &(caller, callee) in edges {
            let through = heights.get(&callee).map_or(1, |height| height + 1);
            heights.entry(caller).and_modify(|height: &mut usize| *height = through.max(*height)).or_insert(through);
        }
        heights
    }

    pub fn calls(&self, caller: OpId, callee: OpId) -> bool {
        self.edges.contains(&(caller, callee))
    }

    /// `None` for a function that must stay however little it is used.
    pub fn uses(&self, function: OpId) -> Option<isize> {
        self.uses.get(&function).copied()
    }

    /// Adds `change` for each reference in `root`.
    pub fn count_uses(&mut self, ir: &Ir, root: OpId, change: isize) {
        for op in ir.pre_order(root) {
            ir.for_each_reference(op, |name| {
                if let Some(uses) = ir.lookup(op, name).and_then(|function| self.uses.get_mut(&function)) {
                    *uses += change;
                }
            });
        }
    }
}
