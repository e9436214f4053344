//! Generates Python, Kotlin or Swift from the built library. It is a package of its own, so that running it
//! does not build kinlog a second time.

fn main() {
    uniffi::uniffi_bindgen_main();
}
