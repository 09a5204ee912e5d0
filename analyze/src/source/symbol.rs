//! The names of kernels and functions that were written in C++.

/// The name as its author wrote it, without parameters. Any other name stays as it is.
pub fn demangled(name: &str) -> String {
    let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
    let symbol = if name.starts_with("_Z") { cpp_demangle::Symbol::new(name).ok() } else { None };
    let Some(plain) = symbol.and_then(|symbol| symbol.demangle_with_options(&options).ok()) else { return name.into() };
    // SYCL names a kernel after the type of its function object.
    plain.trim_start_matches("typeinfo name for ").into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_mangled_names_change() {
        let names = ["_ZTSN4demo5ScaleIfEE", "_Z5scalePf", "i", "_Zebra"].map(demangled);
        assert_eq!(names, ["demo::Scale<float>", "scale", "i", "_Zebra"]);
    }
}
