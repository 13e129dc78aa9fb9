//! Checks that `receive` does not panic on the arbitrary bytes that a corrupted guest can send, and
//! that a decoded `Reply` round-trips through `send` and `receive`.
#![no_main]

use bpfdiff_guest::{Reply, receive, send};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(reply) = receive::<Reply>(bytes) {
        let mut frame = Vec::new();
        send(&mut frame, &reply).expect("writing to a `Vec` cannot fail");
        assert_eq!(receive(&frame[..]).ok(), Some(reply));
    }
});
