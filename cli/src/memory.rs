//! The allocator, and how a long-lived process keeps it small.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// mimalloc returns memory only as it is called, which an idle thread does not do.
pub fn trim() {
    mimalloc::collect(true);
}

/// Huge pages make a short command faster, but one live object keeps 2 MiB resident, and an idle daemon three times
/// the memory.
pub fn prefer_small_pages() {
    mimalloc::option_set_enabled(mimalloc::sys::mi_option_allow_thp, false);
    allow_huge_pages(false);
}

/// For work that allocates much and touches little.
pub fn with_small_pages<T>(work: impl FnOnce() -> T) -> T {
    allow_huge_pages(false);
    let result = work();
    allow_huge_pages(true);
    result
}

fn allow_huge_pages(_allowed: bool) {
    // SAFETY: the call takes no pointer, and only changes how the kernel backs this process's memory.
    #[cfg(target_os = "linux")]
    unsafe {
        libc::prctl(libc::PR_SET_THP_DISABLE, usize::from(!_allowed), 0_usize, 0_usize, 0_usize);
    }
}
