//! Copies functions until no two ops refer to the same one, so that each copy can be specialised.

use gantry_ir::SymbolNamer;
use petgraph::graphmap::DiGraphMap;

use crate::prelude::*;
use crate::support::symbols::{copy_function, function_references};

register!(Pass::module("tf-guarantee-all-funcs-one-use", "Copies functions until each has at most one user", run));

/// Functions that each call the next twice double the program at every level.
const MAX_COPIED_OPS: usize = 10_000_000;

/// The ops that refer to each function, in the order in which MLIR lists them.
type Users = HashMap<OpId, Vec<OpId>>;

fn run(ir: &mut Ir, module: OpId, _: &mut PassContext) -> Result {
    let body = ir.body(module);
    let mut users = Users::default();
    for (function, user) in ir.ops(body).flat_map(|op| function_references(ir, module, op)) {
        users.entry(function).or_default().push(user);
    }
    check_growth(ir, module, &users)?;

    // Each round serves the users that existed when it began, which decides the copies' names.
    let mut namer = SymbolNamer::default();
    let mut shared: Vec<OpId> = ir.ops(body).filter(|function| users.contains_key(function)).collect();
    while !shared.is_empty() {
        let mut new_references = Vec::new();
        for function in shared {
            let name = ir.ident(ir.function_name(function));
            for user in users.entry(function).or_default().split_off(1) {
                let new_name = namer.unique(ir, module, ir.text(name));
                let copy = copy_function(ir, function, new_name);
                ir.map_references(user, |other| if other == name { new_name } else { other });
                users.insert(copy, vec![user]);
                new_references.extend(function_references(ir, module, copy));
            }
        }
        shared = new_references.iter().map(|&(function, _)| function).collect();
        shared.sort_unstable_by_key(|&function| ir.order(function));
        shared.dedup();
        new_references.into_iter().for_each(|(function, user)| users.entry(function).or_default().push(user));
    }
    Ok(())
}

/// Refuses a module whose copying would never end, or end only when memory does.
fn check_growth(ir: &Ir, module: OpId, users: &Users) -> Result {
    let body = ir.body(module);
    let users_of = |function: &OpId| users.get(function).into_iter().flatten().copied();
    let callers = |function: OpId| users_of(&function).filter_map(move |user| ir.ancestor_in(body, user));
    let edges = ir.ops(body).flat_map(|function| callers(function).map(move |caller| (function, caller)));
    let called_by = DiGraphMap::<OpId, ()>::from_edges(edges);

    let (mut instances, mut copied) = (HashMap::<OpId, usize>::default(), 0usize);
    // Callers come first.
    for group in petgraph::algo::kosaraju_scc(&called_by) {
        let function = group[0];
        if group.len() > 1 || called_by.contains_edge(function, function) {
            let mut users = group.iter().flat_map(users_of);
            if users.clone().count() > group.len() || users.all(|user| ir.has_trait(user, Trait::Call)) {
                let error =
                    ir.error(module, "has recursive functions, so no number of copies gives each a single user");
                let note =
                    |error: Diagnostic, &member: &OpId| error.note(ir.loc(member), "this function can call itself");
                return Err(group.iter().take(8).fold(error, note));
            }
            continue;
        }
        let count: usize = callers(function).map(|caller| instances.get(&caller).unwrap_or(&1)).sum();
        if count > 1 {
            instances.insert(function, count);
            copied = copied.saturating_add((count - 1).saturating_mul(ir.pre_order(function).count()));
        }
        if copied > MAX_COPIED_OPS {
            let message =
                format!("needs {count} copies, which takes the ops to copy past the limit of {MAX_COPIED_OPS}");
            return Err(ir.error(function, message).hint("call it from a loop instead of from many places"));
        }
    }
    Ok(())
}
