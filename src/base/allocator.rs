//! The system's allocator, until a command asks for mimalloc.
//!
//! mimalloc suits the many small allocations of a large plan, but its huge pages would triple the memory of building an image.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicBool, Ordering};

use mimalloc::MiMalloc;

#[global_allocator]
static ALLOCATOR: Switch = Switch(AtomicBool::new(false));

struct Switch(AtomicBool);

/// For the rest of the process.
pub fn favour_speed() {
    ALLOCATOR.0.store(true, Ordering::Release);
}

impl Switch {
    fn is_on(&self) -> bool {
        self.0.load(Ordering::Acquire)
    }

    fn is_mimallocs(&self, block: *mut u8) -> bool {
        // SAFETY: it takes any address, and does not read from it.
        self.is_on() && unsafe { mimalloc::sys::mi_any_heap_contains(block.cast()) }
    }
}

// SAFETY: each call is passed on unchanged, and a block goes back to the allocator that it came from.
unsafe impl GlobalAlloc for Switch {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        unsafe { if self.is_on() { MiMalloc.alloc(layout) } else { System.alloc(layout) } }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        unsafe { if self.is_on() { MiMalloc.alloc_zeroed(layout) } else { System.alloc_zeroed(layout) } }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        match self.is_mimallocs(block) {
            true => unsafe { MiMalloc.realloc(block, layout, size) },
            false => unsafe { System.realloc(block, layout, size) },
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        unsafe {
            if self.is_mimallocs(block) { MiMalloc.dealloc(block, layout) } else { System.dealloc(block, layout) }
        }
    }
}
