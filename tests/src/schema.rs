//! Holds every event that a scenario sees to the published JSON Schema.

use std::sync::LazyLock;

use boon::{Compiler, SchemaIndex, Schemas};
use serde_json::Value;

const PUBLISHED: &str = include_str!("../../docs/event.schema.json");

static SCHEMA: LazyLock<(Schemas, SchemaIndex)> = LazyLock::new(|| {
    let (mut compiler, mut schemas) = (Compiler::new(), Schemas::new());
    compiler.enable_format_assertions();
    compiler.add_resource("urn:oomtrace:event", serde_json::from_str(PUBLISHED).unwrap()).unwrap();
    let index = compiler.compile("urn:oomtrace:event", &mut schemas).unwrap();
    (schemas, index)
});

pub fn validate(event: &Value) {
    let (schemas, index) = &*SCHEMA;
    if let Err(error) = schemas.validate(event, *index) {
        panic!("{error:#}\nin {event}");
    }
}

#[test]
#[should_panic(expected = "/slurm/job_id")]
fn a_field_that_is_null_is_refused() {
    validate(&serde_json::json!({"slurm": {"job_id": null}}));
}
