//! Tests of the real binary. They share one executable, because linking it takes longer than most of them run.

mod access;
mod api;
mod audit;
mod backup;
mod build;
mod cache;
mod daemon;
mod farm;
mod farm_faults;
mod faults;
mod function_cache;
mod isolation;
mod metadata;
mod odd_files;
mod opt;
mod random_programs;
mod restarts;
mod stored;
mod submitting;
mod support;
mod toolchain_commands;
mod toolchain_python;
mod tracing;
mod ui;
mod watch;
mod weights;
