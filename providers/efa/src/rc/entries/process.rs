//! What becomes of the process's layers when it forks and when it exits.

use std::mem;
use std::sync::Once;

use ferrule_core::Result;
use ferrule_core::heap::out_of_memory;

use crate::rc::layer::Layer;
use crate::rc::os::{Mutex, find_thread_sanitizer};

/// Every open layer. This lock comes before theirs.
static LAYERS: Mutex<Vec<Layer>> = Mutex::new(Vec::new());

/// Starts a new layer's thread, and lists it.
pub fn start(layer: &Layer) -> Result<()> {
    static HOOKS: Once = Once::new();
    // SAFETY: the library is never unloaded.
    HOOKS.call_once(|| unsafe {
        find_thread_sanitizer();
        libc::pthread_atfork(
            Some(before_fork),
            Some(after_fork::<false>),
            Some(after_fork::<true>),
        );
        libc::atexit(at_exit);
    });
    let mut layers = LAYERS.lock();
    layers.try_reserve(1).map_err(out_of_memory)?;
    drop(layer.lock_with_thread()?);
    layers.push(layer.clone());
    Ok(())
}

pub fn close(layer: &Layer) {
    layer.close();
    LAYERS.lock().retain(|other| other.state.as_ptr() != layer.state.as_ptr());
}

/// Takes every lock, so that the child finds none held by a thread that it lacks.
extern "C" fn before_fork() {
    let layers = LAYERS.lock();
    layers.iter().for_each(|layer| mem::forget(layer.lock()));
    mem::forget(layers);
}

extern "C" fn after_fork<const IN_CHILD: bool>() {
    // SAFETY: `before_fork` has left it held.
    for layer in unsafe { LAYERS.resume() }.iter() {
        // SAFETY: as above.
        let mut state = unsafe { layer.state.resume() };
        if IN_CHILD {
            let has_links = state.group_cqs().len() > 0;
            state.is_inherited |= has_links;
            // Only the alarm is this process's to close.
            mem::forget(state.thread.take().map(|thread| thread.handle));
        }
    }
}

extern "C" fn at_exit() {
    if let Some(layers) = LAYERS.try_lock() {
        layers.iter().for_each(Layer::settle_all);
    }
}
