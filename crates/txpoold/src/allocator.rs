//! Makes glibc give large buffers back to the system.
//!
//! Left alone, it learns to serve them from each thread's heap, where one pooled transaction above
//! them pins them for good. That doubles what blob transactions and 100 KB ones add to resident
//! memory. jemalloc and mimalloc keep as much, and are no faster.

/// Above a listing's chunk and an ordinary batch, which would otherwise each cost a mapping.
const MAPPED_FROM: i32 = 256 << 10;
/// Above what the largest batch decodes to, which would otherwise be paged in anew for each.
const SPARE_AT_TOP: i32 = 4 << 20;

/// Call it before any other thread starts.
#[expect(unsafe_code, reason = "glibc has no other way to set this from within")]
pub(crate) fn return_large_buffers() {
    // SAFETY: `mallopt` takes two integers, and no other thread is allocating.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, MAPPED_FROM);
        libc::mallopt(libc::M_TRIM_THRESHOLD, SPARE_AT_TOP);
    }
}
