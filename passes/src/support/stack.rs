//! Room for recursion that follows calls, whose depth no limit on nesting bounds. An overflow would end the process.

use gantry_ir::STACK_SIZE;

/// Runs the work on one function, on a new stack if half of the usual one is gone.
pub fn for_callee<T>(work: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(STACK_SIZE / 2, STACK_SIZE, work)
}

/// Runs a library's search, which takes a small frame for each node of a path.
pub fn for_search<T>(nodes: usize, search: impl FnOnce() -> T) -> T {
    let bytes = (1 << 20) + nodes * 1024;
    stacker::maybe_grow(bytes, bytes, search)
}
