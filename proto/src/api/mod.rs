//! The OpenCL API as data. `table.rs` has one entry a function; the shims, the replayer's calls, the
//! printer and the exporters are all made from it.

mod action;
mod constants;
mod names;
mod param;
pub mod roles;
mod table;

pub use action::Action;
pub use names::{Names, status_name};
pub use param::{Param, ParameterName};
pub use roles::{Callback, Role};

use crate::Version;

/// No function has more parameters.
pub const MAX_PARAMETERS: usize = 17;

#[derive(Debug)]
pub struct Parameter {
    pub name: &'static str,
    pub role: Role,
    /// The index of the parameter that says how many items or bytes this one has.
    pub length: Option<usize>,
}

/// Where a function comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Core(Version),
    Extension(&'static str),
    /// Not a function: a record that cltrace makes of something else.
    Marker,
}

#[derive(Debug)]
pub struct Function {
    pub name: &'static str,
    pub origin: Origin,
    pub parameters: &'static [Parameter],
    pub returns: Role,
    /// Why calls are recorded but cannot be replayed.
    pub unreplayable: Option<&'static str>,
}

const fn origin(since: &'static str) -> Origin {
    match since.as_bytes() {
        [] => Origin::Marker,
        [major, b'.', minor] => Origin::Core(Version(*major - b'0', *minor - b'0')),
        _ => Origin::Extension(since),
    }
}

const fn position(names: &[&str], wanted: &str) -> usize {
    let mut index = 0;
    while !names[index].eq_ignore_ascii_case(wanted) {
        index += 1;
    }
    index
}

macro_rules! describe {
    ($($id:literal $name:ident $since:literal ($($parameter:ident: $role:ident $([$length:ident])?),*)
       -> $returns:ident $(, $unreplayable:literal)?;)*) => {
        /// A function of the table. Its number is its id in a trace.
        #[allow(non_camel_case_types)]
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[repr(u16)]
        pub enum Api {
            $($name = $id,)*
        }

        impl Api {
            pub const ALL: &[Self] = &[$(Self::$name),*];

            /// The names of its parameters, in order.
            #[inline]
            pub const fn params(self) -> &'static [Param] {
                match self {
                    $(Self::$name => &[$(Param::$parameter),*],)*
                }
            }

            const fn described(self) -> &'static Function {
                match self {
                    $(Self::$name => &const {
                        #[allow(dead_code)]
                        const NAMES: &[&str] = &[$(stringify!($parameter)),*];
                        const PARAMETERS: &[Parameter] = &[$(Parameter {
                            name: stringify!($parameter),
                            role: <roles::$role as roles::Typed>::ROLE,
                            length: describe!(@option $(position(NAMES, stringify!($length)))?),
                        }),*];
                        Function {
                            name: stringify!($name),
                            origin: origin($since),
                            parameters: PARAMETERS,
                            returns: <roles::$returns as roles::Typed>::ROLE,
                            unreplayable: describe!(@option $($unreplayable)?),
                        }
                    },)*
                }
            }
        }
    };
    (@option) => { None };
    (@option $value:expr) => { Some($value) };
}
crate::api_table!(describe);

/// The ids below this are places in a driver's dispatch table.
const DISPATCH_SLOTS: usize = 150;

/// All entries have ids below this, but for the two markers from [`Api::callback`] on.
const FUNCTION_IDS: usize = 256;

/// Every entry by its id, with the markers after the functions.
static BY_ID: [(Api, &Function); FUNCTION_IDS + 2] = {
    let mut all = [(Api::unknownFunction, Api::unknownFunction.described()); FUNCTION_IDS + 2];
    let mut index = 0;
    while index < Api::ALL.len() {
        let api = Api::ALL[index];
        all[place(api as u32)] = (api, api.described());
        index += 1;
    }
    all
};

/// The index into [`BY_ID`].
#[inline(always)]
const fn place(id: u32) -> usize {
    if (id as usize) < FUNCTION_IDS {
        id as usize
    } else if id == Api::callback as u32 {
        FUNCTION_IDS
    } else {
        FUNCTION_IDS + 1
    }
}

impl Api {
    /// A function that a newer cltrace added is `unknownFunction`.
    #[inline(always)]
    pub fn from_id(id: u32) -> Self {
        BY_ID[place(id)].0
    }

    #[inline(always)]
    pub const fn function(self) -> &'static Function {
        BY_ID[place(self as u32)].1
    }

    pub fn from_name(name: &[u8]) -> Option<Self> {
        Self::ALL.iter().copied().find(|api| api.name().as_bytes() == name)
    }

    pub const fn name(self) -> &'static str {
        self.function().name
    }

    #[inline]
    pub const fn parameters(self) -> &'static [Parameter] {
        self.function().parameters
    }

    #[inline]
    pub fn position(self, parameter: impl ParameterName) -> Option<usize> {
        parameter.position_in(self)
    }

    /// Its place in a driver's dispatch table.
    pub fn slot(self) -> Option<usize> {
        let id = self as usize;
        if id < DISPATCH_SLOTS { Some(id) } else { None }
    }

    /// Whether it puts a command on a queue, with a wait list and an event.
    #[inline]
    pub fn is_command(self) -> bool {
        matches!(self.parameters(), [.., p] | [.., p, _] if p.role == Role::NewEvent)
    }

    /// The description that a trace carries.
    pub fn describe(self) -> crate::schema::Function {
        let parameters = self.parameters().iter().map(|parameter| parameter.name.into()).collect();
        crate::schema::Function { id: self as u32, name: self.name().into(), parameters }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_has_every_core_function() {
        let since = |major, minor| {
            Api::ALL.iter().filter(|api| api.function().origin == Origin::Core(Version(major, minor))).count()
        };
        let counts = [(1, 0), (1, 1), (1, 2), (2, 0), (2, 1), (2, 2), (3, 0), (3, 1)].map(|(a, b)| since(a, b));
        assert_eq!(counts, [66, 8, 15, 13, 7, 2, 3, 1]);
        assert!(Api::ALL.iter().all(|api| api.parameters().len() <= MAX_PARAMETERS));
        assert!(Api::ALL.iter().all(|&api| Api::from_id(api as u32) == api));
    }
}
