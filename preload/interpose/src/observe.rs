//! Hearing what a provider refuses, or warns of.

/// Exports the function that providers look for. `$listener` takes a context, and gives `None` or a
/// closure that takes an errno and a text. Every library that does this hears everything.
#[macro_export]
macro_rules! observe {
    ($listener:expr) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn ferrule_observe(
            context: *mut ferrule_abi::verbs::Context,
            errno: std::ffi::c_int,
            text: *const u8,
            len: usize,
        ) -> bool {
            static NEXT: $crate::Symbol = $crate::Symbol::new("ferrule_observe\0");
            // SAFETY: the provider passes an open context, and no text or `len` bytes.
            $crate::keeping_errno(|| unsafe {
                let listener = $listener(context);
                if let Some(hear) = listener.as_ref().filter(|_| !text.is_null()) {
                    let text = std::slice::from_raw_parts(text, len);
                    hear(errno, std::str::from_utf8(text).unwrap_or_default());
                }
                let next = NEXT.in_any_library::<ferrule_abi::observer::ObserveFn>();
                next.is_some_and(|next| next(context, errno, text, len)) || listener.is_some()
            })
        }
    };
}
