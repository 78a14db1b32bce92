//! Keeps `docs/event.schema.json` in step with the types that it is generated from.

use std::{env, fs};

use oomtrace_core::event::Event;
use schemars::{Schema, generate::SchemaSettings, transform::RecursiveTransform};
use serde_json::{Value, json};

const PUBLISHED: &str = "../../docs/event.schema.json";

/// What is unknown is left out, so no field is ever null.
fn forbid_null(schema: &mut Schema) {
    schema.remove("default");
    if let Some(Value::Array(types)) = schema.get("type").cloned() {
        schema.insert("type".into(), types[0].clone());
    }
    if let Some(Value::Array(choices)) = schema.get("anyOf").cloned()
        && let [Value::Object(choice), null] = &choices[..]
        && *null == json!({"type": "null"})
    {
        schema.remove("anyOf");
        schema.ensure_object().extend(choice.clone());
    }
}

#[test]
fn the_published_schema_is_that_of_the_types() {
    let settings = SchemaSettings::draft2020_12().with_transform(RecursiveTransform(forbid_null));
    let schema = settings.into_generator().into_root_schema_for::<Event>();
    let schema = serde_json::to_string_pretty(&schema).unwrap() + "\n";
    if env::var_os("UPDATE_SCHEMA").is_some() {
        fs::write(PUBLISHED, &schema).unwrap();
    }
    assert!(
        fs::read_to_string(PUBLISHED).unwrap() == schema,
        "the types have changed: run `UPDATE_SCHEMA=1 cargo test -p oomtrace --test schema`"
    );
}
