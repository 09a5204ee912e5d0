//! Compiles the schema, and tells the root package where this crate's source is.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=cltrace.proto");
    println!("cargo::metadata=folder={}", std::env::var("CARGO_MANIFEST_DIR")?);
    prost_build::Config::new().boxed(".cltrace.Call.facts").compile_fds(protox::compile(["cltrace.proto"], ["."])?)?;
    Ok(())
}
