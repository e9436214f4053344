//! Fuzzes scenario files.

#![no_main]

use kinlog_fuzz::scenario::TARGET;

libfuzzer_sys::fuzz_target!(init: TARGET.sow(), |input: &[u8]| TARGET.execute(input));
