//! Captures the message of a panic on the current thread instead of printing it.

use std::{
    cell::Cell,
    panic::{self, Location, PanicHookInfo},
    sync::Once,
};

/// The start of the messages with which the standard library aborts an earlier panic.
const SECONDARY_PANIC_PREFIX: &str = "panic in a ";

thread_local! {
    static IS_CAPTURING: Cell<bool> = const { Cell::new(false) };
    static MESSAGE: Cell<Option<String>> = const { Cell::new(None) };
}

/// Starts capturing on this thread. The first call wraps the current hook, which is libFuzzer's in
/// a fuzz target.
pub(super) fn start_capture() {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        let previous_hook = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if IS_CAPTURING.get() {
                record_message(info);
            } else {
                previous_hook(info);
            }
        }));
    });
    // The first access to `MESSAGE` allocates, which deadlocks after an abort inside `malloc`.
    MESSAGE.take();
    IS_CAPTURING.set(true);
}

/// Stops capturing, and returns the message of the last panic since [`start_capture`].
pub(super) fn stop_capture() -> Option<String> {
    IS_CAPTURING.set(false);
    MESSAGE.take()
}

fn record_message(info: &PanicHookInfo<'_>) {
    let text = info.payload_as_str().unwrap_or("no message");
    let message = match MESSAGE.take() {
        Some(original) if text.starts_with(SECONDARY_PANIC_PREFIX) => original,
        _ => format!("{text}{}", info.location().map_or_default(format_location)),
    };
    MESSAGE.set(Some(message));
}

/// Formats `location` from the crate's directory on, so that it is the same on every machine.
fn format_location(location: &Location<'_>) -> String {
    let path = location.file();
    let crate_end = path.rfind("/src/").unwrap_or(0);
    let crate_start = path[..crate_end].rfind('/').map_or(0, |slash| slash + 1);
    format!(" ({}:{})", &path[crate_start..], location.line())
}
