//! The names of the API's parameters as a type, so that a misspelt one does not compile.

use super::Api;

macro_rules! parameter_names {
    ($($name:ident)*) => {
        /// A name that some parameter of the table has, spelt as it is there.
        #[allow(non_camel_case_types)]
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Param {
            $($name,)*
        }

        impl Param {
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$name => stringify!($name),)*
                }
            }
        }
    };
}

parameter_names! {
    addressing advice alignment arguments binaries binary_status blocking buffer buffer_origin buffer_row_pitch
    buffer_slice_pitch byte callback capacity color commands configs constant_id context count count_ret create_type depth
    desc destination destination_offset destination_origin destination_row_pitch destination_slice_pitch device
    device_count device_time device_type devices dimensions display enable errcode event execution_status filter
    flags format formats function global_offset global_size header_count header_names headers height host
    host_origin host_row_pitch host_slice_pitch host_time il image image_type index input input_size kernel kernels
    lengths level local_size mapping mem mem_count mem_places mems mutable_handle name names normalized offset
    old_flags options origin packet_size packets pattern pattern_size platform platforms pointer pointers program
    program_count programs properties queue queue_count queues region registered_by resource row_pitch sampler size size_ret
    sizes slice_pitch source source_offset source_origin source_row_pitch source_slice_pitch sources sync sync_count
    sync_list sync_point target texture types user_data value wait_count wait_list width
}

/// What picks one of a function's parameters: a [`Param`], or its name as text.
pub trait ParameterName {
    /// The parameter's index, where the function has it.
    fn position_in(self, api: Api) -> Option<usize>;
}

impl ParameterName for Param {
    #[inline]
    fn position_in(self, api: Api) -> Option<usize> {
        api.params().iter().position(|&candidate| candidate == self)
    }
}

impl<Text: AsRef<str> + ?Sized> ParameterName for &Text {
    #[inline]
    fn position_in(self, api: Api) -> Option<usize> {
        api.parameters().iter().position(|candidate| candidate.name == self.as_ref())
    }
}
