//! The structs of `cl_khr_command_buffer_mutable_dispatch`, as of its revision 0.9.2.

/// `CL_STRUCTURE_TYPE_MUTABLE_DISPATCH_CONFIG_KHR`, the only type so far.
pub const DISPATCH_CONFIG: u32 = 0;

/// `cl_mutable_dispatch_config_khr`.
#[repr(C)]
#[derive(Default)]
pub struct Config {
    pub command: usize,
    pub argument_count: u32,
    pub pointer_count: u32,
    pub exec_info_count: u32,
    pub dimensions: u32,
    /// These two are the addresses of lists of [`NewArgument`].
    pub arguments: usize,
    pub pointers: usize,
    pub exec_infos: usize,
    /// The addresses of the global offset, the global size and the local size. Each is 0 where that stays.
    pub range: [usize; 3],
}

/// `cl_mutable_dispatch_arg_khr`.
#[repr(C)]
pub struct NewArgument {
    pub index: u32,
    pub size: usize,
    pub value: usize,
}
