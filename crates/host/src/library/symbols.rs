//! Loads shared libraries and looks up their symbols.

use anyhow::Context;
use nix::libc;
use std::{
    ffi::{CStr, c_void},
    path::{Path, PathBuf},
    ptr::NonNull,
};

/// A shared library. It is never unloaded, because code that it compiled can outlive an adapter.
#[derive(Clone, Copy)]
pub(crate) struct Library(&'static libloading::Library);

impl Library {
    /// Loads the library at `path`, after those of `dependencies` that can be loaded.
    pub(crate) fn open(path: &Path, mut dependencies: Vec<PathBuf>) -> anyhow::Result<Self> {
        // The dynamic loader resolves a dependency to a library that is already loaded. Each pass loads
        // the libraries whose own dependencies are loaded.
        loop {
            let previous_count = dependencies.len();
            dependencies.retain(|dependency| Self::load(dependency).is_err());
            if dependencies.len() == previous_count {
                return Self::load(path);
            }
        }
    }

    fn load(path: &Path) -> anyhow::Result<Self> {
        // SAFETY: loading runs the library's initializers, which the user has chosen to trust.
        let library = unsafe { libloading::Library::new(path) }
            .with_context(|| format!("cannot load {}", path.display()))?;
        Ok(Self(Box::leak(Box::new(library))))
    }

    /// Returns the exported function `name`.
    ///
    /// # Safety
    ///
    /// `F` must be the function pointer type of that symbol.
    pub(crate) unsafe fn get_function<F: Copy>(self, name: &str) -> anyhow::Result<F> {
        // SAFETY: the caller guarantees that `F` is the symbol's type.
        let symbol = unsafe { self.0.get::<F>(name) }
            .with_context(|| format!("the library does not export `{name}`"))?;
        Ok(*symbol)
    }

    pub(crate) fn has_symbol(self, name: &str) -> bool {
        // SAFETY: the function is never called, so its type is irrelevant.
        unsafe { self.get_function::<fn()>(name) }.is_ok()
    }
}

/// Returns the address of `name` in the executable, or in a library that was preloaded.
pub(super) fn find_global_symbol(name: &CStr) -> Option<NonNull<c_void>> {
    // SAFETY: `name` is a C string.
    NonNull::new(unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) })
}
