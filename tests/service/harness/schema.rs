//! JSON Schemas that are parts of a larger document.

use boon::{Compiler, Schemas};
use serde_json::Value;

/// Panics unless `value` fits the schema at `pointer` in `document`.
pub(crate) fn assert_fits(document: &Value, pointer: &str, value: &Value) {
    let (mut compiler, mut schemas) = (Compiler::new(), Schemas::new());
    compiler.add_resource("urn:spec", document.clone()).unwrap();
    let schema = compiler.compile(&format!("urn:spec#{pointer}"), &mut schemas).unwrap();
    if let Err(misfit) = schemas.validate(value, schema) {
        panic!("{value} does not fit {pointer}: {misfit:#}");
    }
}
