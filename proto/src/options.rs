//! Build options as words.

/// Splits at white space outside quotes. Words keep their quotes, so joining them changes nothing
/// that a driver's own parser would see.
pub fn split(options: &[u8]) -> Vec<&[u8]> {
    let mut quote = None;
    let mut escaped = false;
    let is_separator = |&byte: &u8| {
        match byte {
            _ if escaped => escaped = false,
            b'\\' => escaped = true,
            b'"' | b'\'' if quote.is_none() => quote = Some(byte),
            _ if quote == Some(byte) => quote = None,
            _ => return quote.is_none() && byte.is_ascii_whitespace(),
        }
        false
    };
    options.split(is_separator).filter(|word| !word.is_empty()).collect()
}

/// Whole options: `-D NAME` and `-I folder` are one each.
pub fn parse(options: &[u8]) -> Vec<Vec<u8>> {
    let mut words = split(options).into_iter();
    let mut parsed = Vec::new();
    while let Some(word) = words.next() {
        let takes_value = matches!(word, b"-D" | b"-U" | b"-I" | b"-x" | b"-s" | b"-include" | b"-mllvm");
        if takes_value && let Some(value) = words.next() {
            parsed.push([word, value].join(&b' '));
        } else {
            parsed.push(word.to_vec());
        }
    }
    parsed
}

/// The unquoted values of the options that start with `flag`, such as `-I` or `-D`.
pub fn values(options: &[u8], flag: &str) -> Vec<Vec<u8>> {
    let unquoted = |value: &[u8]| shlex::bytes::split(value).map_or(value.to_vec(), |words| words.concat());
    parse(options).iter().filter_map(|option| option.strip_prefix(flag.as_bytes())).map(unquoted).collect()
}

/// The name and replacement of each `-D`.
pub fn definitions(options: &[u8]) -> Vec<(Vec<u8>, Vec<u8>)> {
    let pair = |definition: Vec<u8>| match definition.iter().position(|&byte| byte == b'=') {
        Some(at) => (definition[..at].to_vec(), definition[at + 1..].to_vec()),
        None => (definition, b"1".to_vec()),
    };
    values(options, "-D").into_iter().map(pair).collect()
}

/// The vendor whose compiler alone knows this option, as it appears in a platform's vendor string.
pub fn vendor_of(option: &[u8]) -> Option<&'static str> {
    const PREFIXES: [(&str, &str); 15] = [
        ("-cl-nv-", "NVIDIA"),
        ("-nv-", "NVIDIA"),
        ("-cl-intel-", "Intel"),
        ("-igc_opts", "Intel"),
        ("-ze-", "Intel"),
        ("-cl-arm-", "ARM"),
        ("-qcom-", "QUALCOMM"),
        ("-cl-img-", "Imagination"),
        ("-save-temps", "Advanced Micro Devices"),
        ("-fno-bin-", "Advanced Micro Devices"),
        ("-fbin-", "Advanced Micro Devices"),
        ("-legacy", "Advanced Micro Devices"),
        ("-mllvm", "Advanced Micro Devices"),
        ("-mwavefrontsize", "Advanced Micro Devices"),
        ("-O", "Advanced Micro Devices"),
    ];
    PREFIXES.iter().find(|(prefix, _)| option.starts_with(prefix.as_bytes())).map(|entry| entry.1)
}

/// Whether the option is in the specification, but not yet in that version of it.
pub fn is_newer_than(option: &[u8], version: crate::Version) -> bool {
    option == b"-cl-no-subgroup-ifp" && version < crate::Version(2, 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quoted_values_stay_whole() {
        let options = br#"-I "/a b/c" -Ix  -D N=4 -DFAST -cl-nv-verbose"#;
        assert_eq!(parse(options).len(), 5);
        assert_eq!(values(options, "-I"), [b"/a b/c".to_vec(), b"x".to_vec()]);
        assert_eq!(definitions(options), [(b"N".to_vec(), b"4".to_vec()), (b"FAST".to_vec(), b"1".to_vec())]);
    }
}
