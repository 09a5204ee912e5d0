//! Builds the layer's shared library, which the binary carries.
//!
//! Stable cargo cannot depend on another package's library file, so this writes a small package
//! round `cltrace-capture` and runs cargo on it. The crates say where their sources are through
//! their `links` keys, which holds in a checkout and in a registry alike.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const MANIFEST: &str = r#"
[package]
name = "cltrace-layer"
version = "0.0.0"
edition = "2024"

[lib]
crate-type = ["cdylib"]
path = "lib.rs"

[dependencies]
cltrace-capture = { path = 'CAPTURE', default-features = false }

[patch.crates-io]
cltrace-driver = { path = 'DRIVER' }
cltrace-proto = { path = 'PROTO' }

[profile.release]
lto = true
codegen-units = 1
strip = "debuginfo"

[workspace]
"#;

fn main() -> Result<(), Box<dyn Error>> {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let carried = out.join("layer");
    println!("cargo::rerun-if-changed=cli/build.rs");
    println!("cargo::rerun-if-env-changed=CLTRACE_PREBUILT_LAYER");
    if let Some(prebuilt) = env::var_os("CLTRACE_PREBUILT_LAYER") {
        println!("cargo::rerun-if-changed={}", Path::new(&prebuilt).display());
        // An empty value builds a cltrace that carries none, and needs CLTRACE_LAYER to capture.
        let bytes = if prebuilt.is_empty() { Vec::new() } else { fs::read(prebuilt)? };
        return Ok(fs::write(carried, bytes)?);
    }

    if env::var("CARGO_CFG_TARGET_OS")? == "macos" {
        // Nothing can be captured there.
        return Ok(fs::write(carried, [])?);
    }

    let mut manifest = MANIFEST.to_owned();
    for name in ["CAPTURE", "DRIVER", "PROTO"] {
        let folder = env::var(format!("DEP_CLTRACE_{name}_FOLDER"))?;
        println!("cargo::rerun-if-changed={folder}");
        manifest = manifest.replace(&format!("'{name}'"), &format!("'{folder}'"));
    }
    // OUT_DIR is target/PROFILE/build/PACKAGE/out. All profiles share one layer, always optimised.
    let target_folder = out.ancestors().nth(4).unwrap_or(&out).join("layer");
    let package = target_folder.join("package");
    fs::create_dir_all(&package)?;
    write_if_changed(&package.join("Cargo.toml"), manifest.as_bytes())?;
    write_if_changed(&package.join("lib.rs"), b"cltrace_capture::export_layer!();\n")?;
    if let Ok(lock) = fs::read("Cargo.lock") {
        fs::write(package.join("Cargo.lock"), lock)?;
    }

    let target = env::var("TARGET")?;
    let system = env::var("CARGO_CFG_TARGET_OS")?;
    let mut cargo = Command::new(env::var("CARGO")?);
    cargo.args(["rustc", "--release", "--target", &target, "--target-dir"]).arg(&target_folder).current_dir(&package);
    if matches!(&system[..], "linux" | "android") {
        // Drivers' tables point into the library, so it must stay when a loader closes it.
        // Android's linker knows a library by its SONAME.
        cargo.args(["--", "-Clink-arg=-Wl,-z,nodelete", "-Clink-arg=-Wl,-soname,libcltrace_layer.so"]);
    }
    // Under clippy these would lint the layer in place of building it.
    for variable in ["RUSTC_WORKSPACE_WRAPPER", "CLIPPY_ARGS", "CARGO_BUILD_BUILD_DIR"] {
        cargo.env_remove(variable);
    }
    if !cargo.status()?.success() {
        return Err("the layer did not build".into());
    }
    let library = match &system[..] {
        "windows" => "cltrace_layer.dll",
        _ => "libcltrace_layer.so",
    };
    fs::copy(target_folder.join(target).join("release").join(library), carried)?;
    Ok(())
}

/// Keeps the file's time where nothing has changed, so that cargo does not build it again.
fn write_if_changed(path: &Path, bytes: &[u8]) -> std::io::Result<()> {
    if fs::read(path).is_ok_and(|old| old == bytes) { Ok(()) } else { fs::write(path, bytes) }
}
