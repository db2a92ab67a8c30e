//! The agent's own memory, which is not the apps' to use.

/// To be called before there are threads. Ours allocate little, and each would keep a heap.
pub fn share_among_threads() {
    // SAFETY: it only sets a limit, under the allocator's own lock.
    #[cfg(target_env = "gnu")]
    #[expect(unsafe_code)]
    unsafe {
        nix::libc::mallopt(nix::libc::M_ARENA_MAX, 1);
    }
}

/// Gives back what a burst of starts has left free. By itself glibc returns only a heap's top.
pub fn trim() {
    // SAFETY: it has no preconditions, and takes the allocator's own locks.
    #[cfg(target_env = "gnu")]
    #[expect(unsafe_code)]
    unsafe {
        nix::libc::malloc_trim(0);
    }
}
