//! Fuzzes bundles.

#![no_main]

use kinlog_fuzz::bundle::TARGET;

libfuzzer_sys::fuzz_target!(init: TARGET.sow(), |input: &[u8]| TARGET.execute(input));
