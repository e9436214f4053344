//! The notebook's core, which its terminal program and its tests share.

mod manual;
pub mod notebook;
