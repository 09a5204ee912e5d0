//! The environment variables that drivers read. The names are those in the drivers' own sources and manuals.

use std::ffi::OsStr;

/// Variables without which a driver hides its processor device, where the user has not set them.
///
/// `RUSTICL_ENABLE` replaces the list of devices that Mesa was built to show, so it is only for a driver that shows none.
pub fn enabling_variables() -> impl Iterator<Item = (&'static str, &'static str)> {
    [("RUSTICL_ENABLE", "llvmpipe")].into_iter().filter(|(name, _)| std::env::var_os(name).is_none())
}

/// The one of them that is for this library, as `NAME=value`. Its name starts with its driver's.
pub fn enabling_variable_of(library: &OsStr) -> Option<String> {
    let library = library.to_string_lossy().to_uppercase();
    let is_its = |name: &str| name.split_once('_').is_some_and(|(driver, _)| library.contains(driver));
    enabling_variables().find(|(name, _)| is_its(name)).map(|(name, value)| format!("{name}={value}"))
}

/// Whether a variable configures OpenCL, and so belongs in a trace.
pub fn configures_opencl(name: &str) -> bool {
    const PREFIXES: &[&str] = &[
        // Loaders and libraries
        "OCL_",
        "OPENCL_",
        "PYOPENCL_",
        "OPENCV_OPENCL_",
        // Drivers for processors, and over Vulkan
        "POCL_",
        "OCLGRIND_",
        "CL_CONFIG_",
        "CLVK_",
        // Mesa
        "RUSTICL_",
        "CLC_DEBUG",
        "NIR_DEBUG",
        "ACO_DEBUG",
        "AMD_DEBUG",
        "INTEL_DEBUG",
        "LP_",
        // AMD
        "AMD_OCL_",
        "GPU_MAX_",
        "GPU_SINGLE_",
        "GPU_DEVICE_ORDINAL",
        "HSA_OVERRIDE_",
        "ROCR_VISIBLE_DEVICES",
        // Intel's GPUs
        "IGC_",
        "NEO_",
        "NEOReadDebugKeys",
        "OverrideDefaultFP64Settings",
        "ZE_AFFINITY_MASK",
        // NVIDIA
        "CUDA_VISIBLE_DEVICES",
    ];
    PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

/// Whether a driver, or what it is built on, may read the variable. These are too general to be recorded.
pub fn may_reach_driver(name: &str) -> bool {
    const PREFIXES: &[&str] = &[
        "LD_",
        "DYLD_",
        "CUDA_",
        "NVIDIA_",
        "HSA_",
        "ROCR_",
        "ROCM_",
        "ROC_",
        "GPU_",
        "AMD_LOG_",
        "AMD_COMGR_",
        "AMD_SERIALIZE_",
        "MESA_",
        "GALLIUM_",
        "GALLIVM_",
        "LIBGL_",
        "DRI_PRIME",
        "RADV_",
        "ZINK_",
        "VK_",
        "ZE_",
        "TBB_",
        "HWLOC_",
        "OMP_",
        "ASAN_",
        "UBSAN_",
        "TSAN_",
        "VALGRIND",
    ];
    // Intel's GPU driver has hundreds of keys without a prefix, such as `PrintDebugMessages`.
    let is_debug_key = std::env::var_os("NEOReadDebugKeys").is_some() && is_camel_case(name);
    name == "PATH" || is_debug_key || configures_opencl(name) || PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

fn is_camel_case(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_uppercase())
        && name.contains(|other: char| other.is_ascii_lowercase())
        && !name.contains('_')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_configures_a_gpu_driver_is_recorded_and_passed_on_but_no_secret_is() {
        for name in [
            "OverrideDefaultFP64Settings",
            "IGC_ShaderDumpEnable",
            "ZE_AFFINITY_MASK",
            "GPU_DEVICE_ORDINAL",
            "AMD_DEBUG",
        ] {
            assert!(configures_opencl(name) && may_reach_driver(name), "{name}");
        }
        assert!(may_reach_driver("VK_DRIVER_FILES"));
        for name in ["GITHUB_TOKEN", "AMD_API_KEY", "INTEL_LICENSE_FILE", "SSH_AUTH_SOCK"] {
            assert!(!may_reach_driver(name), "{name}");
        }
        assert!(is_camel_case("PrintDebugMessages") && !is_camel_case("HOME") && !is_camel_case("http_proxy"));
    }
}
