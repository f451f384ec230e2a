//! Settings of the whole process, which must be made before it has a second thread.

#![allow(unsafe_code, reason = "the environment and glibc's settings have no safe interface")]

use crate::connect::proxy;

/// # Safety
///
/// No other thread may exist.
pub unsafe fn prepare() {
    for name in ["NO_PROXY", "no_proxy"] {
        if let Ok(list) = std::env::var(name) {
            // SAFETY: no other thread can be reading the environment.
            unsafe { std::env::set_var(name, proxy::tidy_exceptions(&list)) };
        }
    }

    // glibc would raise the first with each large buffer, and keep a heap for each thread. The controller's cache then
    // lies between holes, which cost 13 MiB at 5,000 nodes.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    for (setting, value) in [(nix::libc::M_MMAP_THRESHOLD, 128 * 1024), (nix::libc::M_ARENA_MAX, 1)] {
        // SAFETY: no other thread can be allocating.
        unsafe { nix::libc::mallopt(setting, value) };
    }

    // Static glibc would load the modules that the host's nsswitch.conf names. They are built for the host's glibc,
    // and crash ours. `files` and `dns` are built in from glibc 2.34.
    #[cfg(all(target_os = "linux", target_env = "gnu", target_feature = "crt-static"))]
    for (database, sources) in [(c"hosts", c"files dns"), (c"passwd", c"files")] {
        use std::ffi::{c_char, c_int};
        unsafe extern "C" {
            fn __nss_configure_lookup(database: *const c_char, sources: *const c_char) -> c_int;
        }
        // SAFETY: both are static C strings, and no lookup is under way. It fails only for an unknown database.
        unsafe { __nss_configure_lookup(database.as_ptr(), sources.as_ptr()) };
    }
}
