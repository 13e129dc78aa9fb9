//! Checks that the parsers of a profile and of a server's reply do not panic, and that a reply round-trips.
#![no_main]

use bpfdiff_host::protocol::Reply;
use bpfdiff_runtimes::Profile;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = String::from_utf8_lossy(bytes).parse::<Profile>();
    let _ = serde_json::from_slice::<Profile>(bytes);
    if let Ok(reply) = serde_json::from_slice::<Reply>(bytes) {
        let line = serde_json::to_string(&reply).unwrap();
        let reparsed: Reply = serde_json::from_str(&line).unwrap();
        assert_eq!(serde_json::to_string(&reparsed).unwrap(), line);
    }
});
