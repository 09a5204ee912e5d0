//! Compiles the schema, derives what the hand-written encoder and decoders need to know of it, and
//! tells the root package where this crate's source is.

use std::error::Error;
use std::fmt::Write;
use std::path::PathBuf;

use protox::prost_reflect::{DescriptorPool, Kind};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=cltrace.proto");
    println!("cargo::metadata=folder={}", std::env::var("CARGO_MANIFEST_DIR")?);
    let files = protox::compile(["cltrace.proto"], ["."])?;
    let schema = DescriptorPool::from_file_descriptor_set(files.clone())?;
    let out = PathBuf::from(std::env::var_os("OUT_DIR").ok_or("OUT_DIR is not set")?);
    std::fs::write(out.join("field_numbers.rs"), field_numbers(&schema)?)?;
    std::fs::write(out.join("shapes.rs"), shapes(&schema)?)?;
    prost_build::Config::new().boxed(".cltrace.Call.facts").compile_fds(files)?;
    Ok(())
}

/// A module for each message, with a constant for each field: `call::STATUS`.
fn field_numbers(schema: &DescriptorPool) -> Result<String, std::fmt::Error> {
    let mut code = String::new();
    for message in schema.all_messages() {
        writeln!(code, "pub mod {} {{", snake_case(message.name()))?;
        for field in message.fields() {
            writeln!(code, "    pub const {}: u64 = {};", field.name().to_uppercase(), field.number())?;
        }
        writeln!(code, "}}")?;
    }
    Ok(code)
}

/// A `Shape` of `file/weigh.rs` for each message.
fn shapes(schema: &DescriptorPool) -> Result<String, std::fmt::Error> {
    let mut code = String::new();
    for message in schema.all_messages() {
        // Some messages are in no file.
        writeln!(code, "#[allow(dead_code)]")?;
        writeln!(code, "const {}: Shape = Shape::Message(&[", snake_case(message.name()).to_uppercase())?;
        for field in message.fields() {
            let shape = match field.kind() {
                Kind::Message(inner) => snake_case(inner.name()).to_uppercase(),
                // These take as much room in memory as in the file.
                Kind::Bytes | Kind::String | Kind::Fixed64 => continue,
                _ if field.is_list() => "Shape::Numbers".into(),
                _ => continue,
            };
            writeln!(code, "    ({}, {shape}),", field.number())?;
        }
        writeln!(code, "]);")?;
    }
    Ok(code)
}

fn snake_case(name: &str) -> String {
    let mut snake = String::new();
    for letter in name.chars() {
        if letter.is_uppercase() && !snake.is_empty() {
            snake.push('_');
        }
        snake.push(letter.to_ascii_lowercase());
    }
    snake
}
