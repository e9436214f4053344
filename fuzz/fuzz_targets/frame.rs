//! Fuzzes sync frames.

#![no_main]

use kinlog_fuzz::frame::TARGET;

libfuzzer_sys::fuzz_target!(init: TARGET.sow(), |input: &[u8]| TARGET.execute(input));
